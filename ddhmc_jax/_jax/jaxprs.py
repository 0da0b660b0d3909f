"""What can be read off a traced function: its data, its digest, its cost and its constant part."""

# JAX declares a variable's `aval` without its shape and type.
# pyright: reportAttributeAccessIssue=false
import hashlib
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from ddhmc_jax._jax.compat import Jaxpr, Literal, Var, callback_of, jaxprs_in_params

# These are structure, not data, and the compiler simplifies the arithmetic that they enter.
_PLAIN_NUMBERS = {0.0, 0.5, 1.0, 2.0, math.inf}
_RESHAPES = {"broadcast_in_dim", "reshape", "squeeze", "convert_element_type", "iota"}
_TRANSCENDENTALS = {"exp", "log", "log1p", "expm1", "sin", "cos", "tanh", "logistic", "pow", "erf"}
_TRANSCENDENTALS |= {"lgamma", "digamma", "atan2", "erfc"}
_TYPICAL_TRIPS = 50
# A call into Python takes about as long as this many operations.
_CALLBACK = 2e5


def with_data_as_inputs(closed: Any) -> tuple[Jaxpr, list[Any]]:
    """The function of its data and then its arguments, and those data.

    Numbers in the code count as data, since they may be an argument or a summary of one.
    """
    variables, data = list(closed.jaxpr.constvars), list(closed.consts)

    def lifted(atom: Any) -> Any:
        if not isinstance(atom, Literal) or atom.aval.dtype.kind != "f":
            return atom
        if not np.ndim(atom.val) and abs(float(atom.val)) in _PLAIN_NUMBERS:
            return atom
        variables.append(Var(atom.aval))
        data.append(atom.val if np.ndim(atom.val) else np.asarray(atom.val, atom.aval.dtype))
        return variables[-1]

    equations = [e.replace(invars=list(map(lifted, e.invars))) for e in closed.jaxpr.eqns]
    inputs = [*variables, *closed.jaxpr.invars]
    return closed.jaxpr.replace(constvars=[], invars=inputs, eqns=equations), data


def split_off_data(jaxpr: Jaxpr, count: int) -> tuple[Jaxpr, Jaxpr]:
    """The work on the first ``count`` inputs alone, and the rest, which takes its results first.

    The compiler would fold that work if the data were constants. As arguments, they need this
    to keep it out of loops.
    """
    # For each value that depends on no argument, the size of the largest data that it comes from.
    known = {variable: variable.aval.size for variable in jaxpr.invars[:count]}
    constant = []
    for equation in jaxpr.eqns:
        inputs = _variables(equation.invars)
        if not equation.effects and all(variable in known for variable in inputs):
            known |= dict.fromkeys(equation.outvars, max((known[v] for v in inputs), default=0))
            constant.append(equation)
    early = set(map(id, constant))
    needed, rest = dict.fromkeys(_variables(jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if id(equation) in early:
            outputs = [variable for variable in equation.outvars if variable in needed]
            # What only spreads a few numbers out is cheaper to redo than to read.
            spreads = any(variable.aval.size > known[variable] for variable in outputs)
            if not outputs or not (spreads or equation.primitive.name in _RESHAPES):
                continue
        rest.append(equation)
        needed |= dict.fromkeys(_variables(equation.invars))
    redone = {variable for equation in rest for variable in equation.outvars}
    handed = [variable for variable in needed if variable in known and variable not in redone]
    return (
        jaxpr.replace(invars=jaxpr.invars[:count], outvars=handed, eqns=constant, effects=set()),
        jaxpr.replace(invars=[*handed, *jaxpr.invars[count:]], eqns=rest[::-1]),
    )


def digest(jaxpr: Jaxpr) -> bytes:
    """Equal only for equal code, but blind to what callbacks do and to rules for derivatives."""
    total = hashlib.sha256()
    for part in _parts(jaxpr):
        total.update(part.encode() if isinstance(part, str) else part)
    return total.digest()


def _parts(jaxpr: Any) -> Iterator[Any]:
    yield from map(content, getattr(jaxpr, "consts", ()))
    jaxpr, numbers = getattr(jaxpr, "jaxpr", jaxpr), {}

    def atoms(items: Any, typed: bool = False) -> Iterator[Any]:
        for atom in items:
            is_literal = isinstance(atom, Literal)
            yield content(atom.val) if is_literal else f"{numbers.setdefault(atom, len(numbers))},"
            if typed or is_literal:
                yield f"{getattr(atom.aval, 'dtype', '')}{getattr(atom.aval, 'shape', '')}"

    yield from atoms([*jaxpr.constvars, *jaxpr.invars], typed=True)
    for equation in jaxpr.eqns:
        yield equation.primitive.name
        yield from atoms([*equation.invars, *equation.outvars])
        for name, parameter in equation.params.items():
            yield name
            yield from _parameter_parts(parameter)
    yield from atoms(jaxpr.outvars)


def _parameter_parts(parameter: Any) -> Iterator[Any]:
    if hasattr(parameter, "eqns"):
        yield from _parts(parameter)
    elif isinstance(parameter, tuple | list):
        yield f"({len(parameter)}"
        for item in parameter:
            yield from _parameter_parts(item)
    elif isinstance(parameter, np.ndarray):
        yield content(parameter)
    elif isinstance(parameter, type) or not (
        callable(parameter) or hasattr(parameter, "call_wrapped")
    ):
        yield repr(parameter)


def content(array: Any) -> np.ndarray:
    is_key = isinstance(array, jax.Array) and jax.numpy.issubdtype(array.dtype, jax.dtypes.prng_key)
    return np.ravel(np.asarray(jax.random.key_data(array) if is_key else array)).view(np.uint8)


def callbacks(jaxpr: Jaxpr) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        if (callback := callback_of(equation)) is not None:
            yield callback
        for inner in jaxprs_in_params(equation.params):
            yield from callbacks(inner)


def arithmetic(jaxpr: Jaxpr) -> float:
    """Roughly, the operations of one call. Unlike a timer, it is the same on every run."""
    total = 0.0
    for equation in jaxpr.eqns:
        name, inner = equation.primitive.name, list(jaxprs_in_params(equation.params))
        size = sum(getattr(variable.aval, "size", 0) for variable in equation.outvars)
        if inner:
            trips = {"scan": equation.params.get("length"), "while": _TYPICAL_TRIPS}.get(name, 1)
            total += (trips or 0) * sum(arithmetic(part) + 20 for part in inner)
        elif callback_of(equation) is not None:
            total += _CALLBACK
        elif name == "dot_general":
            axes = equation.params["dimension_numbers"][0][0]
            total += 2 * size * math.prod(equation.invars[0].aval.shape[axis] for axis in axes)
        elif name in ("cholesky", "triangular_solve", "lu", "eigh"):
            total += size * equation.invars[0].aval.shape[-1]
        elif name not in _RESHAPES:
            size = max([size, *(getattr(atom.aval, "size", 0) for atom in equation.invars[-1:])])
            total += size * (20 if name in _TRANSCENDENTALS else 1)
    return total


def _variables(atoms: Any) -> list[Any]:
    return [atom for atom in atoms if not isinstance(atom, Literal)]
