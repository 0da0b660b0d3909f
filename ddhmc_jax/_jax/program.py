"""A function traced once, with a copy of its data. Other data of that shape compile nothing."""

import hashlib
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import PyTree

from ddhmc_jax._jax import jaxprs
from ddhmc_jax._jax.compat import (
    LIGHTLY_OPTIMISED,
    UNOPTIMISED,
    Jaxpr,
    current_values,
    dce_jaxpr,
    eagerly,
    eval_jaxpr,
    is_traced,
)
from ddhmc_jax._jax.devices import in_shares


class Code:
    """What a function computes. It is the key under which ``jax.jit`` keeps the compiled form."""

    def __init__(self, jaxpr: Jaxpr, shapes: PyTree) -> None:
        self.jaxpr, self.shapes = jaxpr, shapes
        self.digest = jaxprs.digest(jaxpr) + str(jax.tree.structure(shapes)).encode()
        self.callbacks = tuple(jaxprs.callbacks(jaxpr))
        self.costs: dict[str | None, float] = {}

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        is_code = isinstance(other, Code)
        return is_code and (self.digest, self.callbacks) == (other.digest, other.callbacks)

    def part(self, output: str | None) -> tuple[Jaxpr, PyTree]:
        """What one entry of a dict of outputs needs, or all of them."""
        wanted = jax.tree.leaves_with_path(self.shapes)
        wanted = [output is None or path[0].key == output for path, _ in wanted]
        jaxpr = dce_jaxpr(self.jaxpr, wanted, instantiate=True)[0]
        return jaxpr, self.shapes if output is None else self.shapes[output]


@jax.tree_util.register_pytree_node_class
class Program:
    """A pytree whose leaves are the data, so that it can be passed to a jitted function."""

    def __init__(self, code: Code, data: tuple[Any, ...]) -> None:
        self.code, self.data = code, data

    @classmethod
    def trace(cls, function: Callable[..., PyTree], *examples: PyTree) -> Self:
        # A new function each time, since JAX would reuse an earlier trace of the same one.
        closed, shapes = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*examples)
        jaxpr, data = jaxprs.with_data_as_inputs(closed)
        kept = [False] * len(data) + [True] * len(closed.jaxpr.invars)
        jaxpr, used = dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars), instantiate=kept)
        data = [value for value, is_used in zip(data, used, strict=False) if is_used]
        with eagerly():
            data = [a if is_traced(a) else jax.device_put(a) for a in current_values(data)]
        return cls(Code(jaxpr, shapes), tuple(data))

    def tree_flatten(self) -> tuple[tuple[Any, ...], Code]:
        return self.data, self.code

    @classmethod
    def tree_unflatten(cls, code: Code, data: Any) -> Self:
        return cls(code, tuple(data))

    @cached_property
    def fingerprint(self) -> bytes:
        """A digest of the code and of the data that are not traced. It lasts across processes."""
        total = hashlib.sha256(self.code.digest)
        for value in self.data:
            total.update(b"traced" if is_traced(value) else jaxprs.content(value).data)
        return total.digest()

    @property
    def examples(self) -> list[np.ndarray]:
        """Zeros in the shape of each argument's leaves."""
        inputs: list[Any] = [variable.aval for variable in self.code.jaxpr.invars[len(self.data) :]]
        return [np.zeros(aval.shape, aval.dtype) for aval in inputs]

    def count_reads(self, output: str) -> list[int]:
        """For each leaf of an output, how many of its operations read the first argument."""
        jaxpr, counts = self.code.part(output)[0], []
        for wanted in np.eye(len(jaxpr.outvars), dtype=bool).tolist():
            own = dce_jaxpr(jaxpr, wanted, instantiate=True)[0]
            first = own.invars[len(self.data)]
            counts.append(sum(any(atom is first for atom in step.invars) for step in own.eqns))
        return counts

    def cost(self, output: str | None = None) -> float:
        """The arithmetic of one call, less the work on the data alone."""
        if output not in self.code.costs:
            rest = jaxprs.split_off_data(self.code.part(output)[0], len(self.data))[1]
            self.code.costs[output] = jaxprs.arithmetic(rest)
        return self.code.costs[output]

    def bind(self, output: str | None = None) -> Callable[..., PyTree]:
        """The function, for use while tracing. Work on the data alone is done here, once."""
        jaxpr, shapes = self.code.part(output)
        on_data, rest = jaxprs.split_off_data(jaxpr, len(self.data))
        prepared = eval_jaxpr(on_data, [], *self.data)

        def call(*arguments: PyTree) -> PyTree:
            results = eval_jaxpr(rest, [], *prepared, *jax.tree.leaves(arguments))
            return jax.tree.unflatten(jax.tree.structure(shapes), results)

        return call

    def constant(self, output: str) -> PyTree:
        """An output that depends on no argument. If it is plain data, nothing is compiled."""
        jaxpr, shapes = self.code.part(output)
        values = eval_jaxpr(jaxpr, [], *self.data, *self.examples)
        return jax.tree.unflatten(jax.tree.structure(shapes), list(map(np.asarray, values)))

    def mapped(
        self, output: str | None, rows: PyTree, *, optimised: bool = False, spread: bool = False
    ) -> PyTree:
        """The function of each row of its arguments.

        Args:
            output: Which entry of a dict of outputs, or None for all.
            rows: The arguments, with a leading axis.
            optimised: Compile slowly and run fast, for a function that is called often.
            spread: Give each device a share of the rows.
        """
        return _compiled(output, optimised, spread)(self, rows)


@cache
def _compiled(output: str | None, optimised: bool, spread: bool) -> Callable[..., PyTree]:
    def mapped(program: Program, rows: PyTree) -> PyTree:
        function = program.bind(output)
        # Code outside JAX may have no batched form.
        if program.code.callbacks:
            return jax.lax.map(lambda row: function(*row), rows)
        return jax.vmap(function)(*rows)

    if spread:
        return in_shares(mapped)
    return jax.jit(mapped, compiler_options=LIGHTLY_OPTIMISED if optimised else UNOPTIMISED)


class Pinned:
    """A user's function as it is now, for a static argument of ``jax.jit``.

    ``jit`` knows a plain function by its identity, and so would miss a change to what it reads.
    """

    def __init__(self, function: Callable[..., PyTree], *examples: PyTree) -> None:
        self._program = program = Program.trace(function, *examples)
        self._types = [example.dtype for example in examples]
        self._key = function, object() if is_traced(program) else program.fingerprint

    def __hash__(self) -> int:
        return hash(self._key[1])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pinned) and self._key == other._key

    def __call__(self, *arguments: Any) -> PyTree:
        cast = (a.astype(kind) for a, kind in zip(arguments, self._types, strict=True))
        return self._program.bind()(*cast)
