"""Lets a user's own `@njit` function call an op, on scalars and on arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import njit, types
from numba.core.registry import cpu_target
from numba.extending import overload
from numba.np.numpy_support import as_dtype

from ..calls.elementwise import guarded_input
from ..lanes.jit import STRICT
from .numbers import define, on_numbers

REFUSED = ("dtype", "casting", "order", "target")


def typed(op: Any) -> types.Type:
    """Gives Numba's type for the op."""
    # Numba has no keyword-only arguments, so a required one needs a default too.
    declared = op.__signature__.parameters.values()
    signature = [
        p.name if p.default is p.empty and p.kind is not p.KEYWORD_ONLY else f"{p.name}=OMITTED"
        for p in declared
    ]
    names = ", ".join(p.name for p in declared)

    def implement(*kinds: Any) -> Any:
        given = {p.name: kind for p, kind in zip(declared, kinds, strict=True) if _is_given(kind)}
        return _implementation(op, signature, given)

    stand_in = define("stand_in", signature, "pass", OMITTED=None)
    typer = define(
        "call", signature, f"return implement_({names})", implement_=implement, OMITTED=None
    )
    overload(stand_in, jit_options=STRICT, prefer_literal=bool(_settings(op)))(typer)
    cpu_target.typing_context.refresh()
    return cpu_target.typing_context.resolve_value_type(stand_in)


def _is_given(kind: Any) -> bool:
    return isinstance(kind, types.Type) and not isinstance(kind, types.Omitted)


def _settings(op: Any) -> list[str]:
    others = (*op.rules.arguments, "where", "out", *REFUSED)
    return [name for name in op.__signature__.parameters if name not in others]


def _implementation(op: Any, signature: Sequence[str], given: dict[str, Any]) -> Any:
    name, declared, arguments = op.__name__, op.__signature__.parameters, op.rules.arguments
    refused = (*REFUSED, "where") if op.rules.definition else REFUSED
    for keyword in refused:
        if keyword in given and keyword not in arguments:
            known = ", ".join(key for key in declared if key in arguments or key not in refused)
            raise TypeError(f"{name}: there is no {keyword}= in @njit; it takes {known}")
    settings = {key: _literal(name, key, given[key]) for key in _settings(op) if key in given}
    has_mask = "where" in declared and "where" not in arguments
    places = [*arguments, "where", "out"] if has_mask else [*arguments, "out"]
    defaults = {key: declared[key].default if key in declared else None for key in places}
    for key in arguments:
        if key not in given and defaults[key] is declared[key].empty:
            raise TypeError(f"{name}: it needs {key}=")
    kinds = {key: types.unliteral(given[key]) for key in places if key in given}
    operands = op.definition.operands if op.rules.definition else arguments
    has_array = any(isinstance(kinds.get(key), types.Array) for key in operands)
    samples = [
        _sample(op, key, kinds[key], has_array) if key in kinds else defaults[key] for key in places
    ]
    if settings.get("causal") is True:  # no size is known here
        raise TypeError(f"{name}: in @njit, causal must be 'lower_right' or 'upper_left'")
    job = op.rules.job(tuple(samples), **settings)

    # What the job reads of an omitted argument is its default.
    passed = [key if key in kinds else _as_source(defaults[key]) for key in places]
    lines, helpers = [f"return run_(({', '.join(passed)},))"], {}
    if op.rules.definition and (parameter := guarded_input(op.definition, job)):
        lines.insert(0, f"check_({passed[parameter.position]})")
        helpers["check_"] = _guard(op, parameter.dtype, np.ndim(samples[parameter.position]) > 0)
    if job.row is None and not any(isinstance(kind, types.Array) for kind in kinds.values()):
        run = on_numbers(job)
    else:
        from .arrays import on_arrays  # not at import: it loads Numba's array library

        run = on_arrays(name, job, [kinds.get(key) for key in places])
    return define("call", signature, *lines, run_=run, OMITTED=None, **helpers)


def _as_source(default: Any) -> str:
    return repr(float(default) if isinstance(default, float) else default)


def _literal(op: str, name: str, kind: Any) -> Any:
    if kind == types.none:
        return None
    if not isinstance(kind, types.Literal):
        raise TypeError(f"{op}: in @njit, {name} must be a literal")
    return kind.literal_value


def _sample(op: Any, name: str, kind: Any, has_array: bool) -> Any:
    """Makes a value that gives the job for this type."""
    definition = op.rules.definition
    may_be_none = op.__signature__.parameters[name].default is None or (
        definition and any(a.name == name and a.is_bound for a in definition.arguments)
    )
    if kind == types.none and may_be_none:
        return None
    if name == "out" and not isinstance(kind, types.Array):
        hint = "; did you mean alpha=?" if "alpha" in op.rules.arguments else ""
        raise TypeError(f"{op.__name__}: out must be an array or None, not {kind}{hint}")
    element = kind.dtype if isinstance(kind, types.Array) else kind
    if not isinstance(element, types.Integer | types.Float | types.Boolean):
        raise TypeError(
            f"{op.__name__}: {name} has type {kind}; in @njit it takes numbers and arrays of "
            "float32, float64, integers and bool"
        )
    if isinstance(kind, types.Array):
        sample = np.empty((2,) * kind.ndim, as_dtype(element))
        sample.flags.writeable = kind.mutable
        return sample
    # Numba types the literals 1 and 1.0 as int64 and float64: treat those as Python's weak ones.
    weak = {types.int64: 2} | ({types.float64: 2.0} if has_array else {})
    return weak.get(kind) or as_dtype(kind).type(2)


def _guard(op: Any, dtype: np.dtype, is_array: bool) -> Any:
    forbid = op.definition.forbid
    message = f"{op.__name__}: {forbid.parameter} {forbid.reason}"
    loop = f"for number in {'value.flat' if is_array else '(value,)'}:"
    lines = loop, "    if relation(rounded(number), 0):", "        raise ValueError(message)"
    known = {"relation": forbid.relation, "rounded": dtype.type, "message": message}
    return njit(**STRICT)(define("check", ["value"], *lines, **known))
