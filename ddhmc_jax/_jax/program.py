"""Functions traced once, with their data lifted out, so that new data needs no compilation."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.core import Tracer, eval_jaxpr
from jax.extend.core import Jaxpr, Literal, jaxprs_in_params
from jaxtyping import PyTree

from ddhmc_jax._jax.devices import in_shares

_KEPT_PROGRAMS = 32
_TYPICAL_TRIPS = 50
_compiled: OrderedDict[tuple[bytes, str], Callable[..., Any]] = OrderedDict()

_QUICK_COMPILE = {"xla_backend_optimization_level": 0}


class TracedDataError(TypeError):
    """The search needs the data's values, but was given tracers."""


class Program:
    """A function of arrays, known by what it computes and not by its Python identity.

    Attributes:
        fingerprint: Equal for two programs only if their code and their data are equal.
        lasting: The same across processes, but blind to what Python callbacks do.
        flops: The compiler's estimate of one call's arithmetic.
    """

    def __init__(self, function: Callable[..., PyTree], *examples: PyTree) -> None:
        closed, result = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*examples)
        jaxpr, structure = closed.jaxpr, jax.tree.structure(result)
        if any(isinstance(constant, Tracer) for constant in closed.consts):
            raise TracedDataError(
                "The search for modes needs the data's values, but the data are traced, as they "
                "are inside `jax.jit` or `jax.vmap`. Search outside the transformation and pass "
                "the result as `proposal=`."
            )

        def call(data: list[Any], arguments: PyTree) -> PyTree:
            return structure.unflatten(eval_jaxpr(jaxpr, data, *jax.tree.leaves(arguments)))

        self._call = call
        self._data = jax.device_put(list(closed.consts))
        lowered = jax.jit(call, keep_unused=True).lower(self._data, examples)
        digest = hashlib.sha256(f"{lowered.as_text()}{structure}".encode())
        hidden, data = list(_hidden_inputs(jaxpr)), hashlib.sha256()
        for part in hidden:
            digest.update(b"" if isinstance(part, int) else part)
        for constant in self._data:
            data.update(_content(constant))
        self._code = digest.digest() + str([p for p in hidden if isinstance(p, int)]).encode()
        self.fingerprint = hashlib.sha256(self._code + data.digest()).digest()
        self.lasting = digest.hexdigest() + data.hexdigest()
        costs = lowered.cost_analysis() or {}
        self.flops = float(costs.get("flops", 0) + 20 * costs.get("transcendentals", 0))
        self.flops += _work(jaxpr, repeated=True) - _work(jaxpr, repeated=False)

    def batched(
        self, *, with_gradient: bool = False, quick: bool = False, spread: bool = False
    ) -> Callable[..., PyTree]:
        """The function mapped over a leading axis.

        Args:
            with_gradient: Also return the gradient with respect to the first argument.
            quick: Compile fast and run slowly, for a function that is seldom called.
            spread: Give each device a share of the rows.
        """
        call = self._call

        def one(data: list[Any], first: PyTree, *rest: PyTree) -> PyTree:
            return call(data, (first, *rest))

        def many(data: list[Any], *arguments: PyTree) -> PyTree:
            function = jax.value_and_grad(one, 1) if with_gradient else one
            return jax.vmap(lambda *row: function(data, *row))(*arguments)

        if spread:
            shares = in_shares(lambda data, arguments: many(data, *arguments))
            return self._shared(f"spread {with_gradient}", lambda data, *rows: shares(data, rows))
        options = _QUICK_COMPILE if quick else None
        return self._shared(
            f"batched {with_gradient} {quick}", jax.jit(many, compiler_options=options)
        )

    def single(self) -> Callable[..., PyTree]:
        call = self._call
        return self._shared("single", jax.jit(lambda data, *arguments: call(data, arguments)))

    def _shared(self, form: str, new: Callable[..., PyTree]) -> Callable[..., PyTree]:
        key = self._code, form
        compiled = _compiled[key] = _compiled.pop(key, new)
        if len(_compiled) > _KEPT_PROGRAMS:
            _compiled.popitem(last=False)
        return partial(compiled, self._data)


def _hidden_inputs(jaxpr: Jaxpr) -> Iterator[bytes | int]:
    """What the compiler's text may leave out: large arrays in inner functions, and callbacks."""
    atoms = *jaxpr.outvars, *(atom for equation in jaxpr.eqns for atom in equation.invars)
    yield from (_content(atom.val) for atom in atoms if isinstance(atom, Literal))
    for equation in jaxpr.eqns:
        if (callback := equation.params.get("callback")) is not None:
            yield id(getattr(callback, "callback_func", callback))
        for parameter in jax.tree.leaves(equation.params):
            yield from map(_content, getattr(parameter, "consts", ()))
        for inner in jaxprs_in_params(equation.params):
            yield from _hidden_inputs(inner)


def _content(array: Any) -> bytes:
    is_key = isinstance(array, jax.Array) and jax.numpy.issubdtype(array.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(array) if is_key else array).tobytes()


def _work(jaxpr: Jaxpr, repeated: bool) -> float:
    """Roughly, the numbers computed. The compiler's estimate counts a loop's body only once."""
    total = 0.0
    for equation in jaxpr.eqns:
        trips = {"scan": equation.params.get("length"), "while": _TYPICAL_TRIPS}
        repeats = trips.get(equation.primitive.name, 1) if repeated else 1
        total += 5 + sum(getattr(variable.aval, "size", 0) for variable in equation.outvars)
        total += repeats * sum(
            _work(inner, repeated) for inner in jaxprs_in_params(equation.params)
        )
    return total
