"""The signatures of NumPy's and SciPy's functions that are not ufuncs. Each records a step."""

from collections.abc import Callable
from functools import partial
from operator import index
from typing import Any

import numpy as np

from .. import dtypes

Recorder = Any


def as_axis(axis: Any) -> Any:
    return axis if axis is None else tuple(map(index, axis if type(axis) is tuple else [axis]))


def _dtype(dtype: Any) -> np.dtype | None:
    return None if dtype is None else dtypes.named(dtype)


def _reduce(
    tape: Recorder, name: str, x: Any, axis: Any, keepdims: Any, out: Any, **more: Any
) -> Any:
    if out is not None:
        tape.refuse(f"{name} takes no out= here")
    operands = [more.pop("ddof")] if "ddof" in more else []
    return tape.record(name, x, *operands, axis=as_axis(axis), keepdims=bool(keepdims), **more)


def _total(
    name: str,
    tape: Recorder,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
) -> Any:
    return _reduce(tape, name, a, axis, keepdims, out, dtype=_dtype(dtype))


def _extreme(
    name: str, tape: Recorder, a: Any, axis: Any = None, out: Any = None, keepdims: Any = False
) -> Any:
    return _reduce(tape, name, a, axis, keepdims, out)


def _spread(
    name: str,
    tape: Recorder,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    correction: Any = None,
) -> Any:
    ddof = ddof if correction is None else correction
    return _reduce(tape, name, a, axis, keepdims, out, dtype=_dtype(dtype), ddof=ddof)


def _clip(
    tape: Recorder,
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Any:
    return tape.record("clip", a, min if a_min is None else a_min, max if a_max is None else a_max)


def _round(tape: Recorder, a: Any, decimals: Any = 0) -> Any:
    return tape.record("round", a, decimals=index(decimals))


def _astype(tape: Recorder, x: Any, dtype: Any, *, copy: bool = True) -> Any:
    return tape.record("astype" if copy else "asarray", x, dtype=_dtype(dtype))


def _asarray(tape: Recorder, a: Any, dtype: Any = None) -> Any:
    return tape.record("asarray", a, dtype=_dtype(dtype))


def _copy(tape: Recorder, a: Any, dtype: Any = None) -> Any:
    return tape.record("astype", a, dtype=_dtype(dtype))


def _full_like(tape: Recorder, a: Any, fill_value: Any, dtype: Any = None) -> Any:
    return tape.record("full_like", a, fill_value, dtype=_dtype(dtype))


def _where(tape: Recorder, condition: Any, x: Any, y: Any) -> Any:
    return tape.record("where", condition, x, y)


def _logsumexp(
    tape: Recorder, a: Any, axis: Any = None, b: Any = None, keepdims: Any = False
) -> Any:
    if b is not None:
        tape.refuse("logsumexp takes no b= here; add its logarithm")
    return _reduce(tape, "logsumexp", a, axis, keepdims, None)


def _softmax(name: str, tape: Recorder, x: Any, axis: Any = None) -> Any:
    return tape.record(name, x, axis=as_axis(axis))


METHODS: dict[str, Callable[..., Any]] = {
    **{name: partial(_total, name) for name in ("sum", "mean")},
    **{name: partial(_extreme, name) for name in ("max", "min")},
    **{name: partial(_spread, name) for name in ("var", "std")},
    "clip": _clip,
    "round": _round,
    "astype": _astype,
    "copy": _copy,
}
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{getattr(np, name): function for name, function in METHODS.items()},
    np.amax: METHODS["max"],
    np.amin: METHODS["min"],
    np.around: _round,
    np.where: _where,
    np.full_like: _full_like,
    np.zeros_like: lambda tape, a, dtype=None: _full_like(tape, a, 0, dtype),
    np.ones_like: lambda tape, a, dtype=None: _full_like(tape, a, 1, dtype),
    np.shape: lambda tape, a: a.shape,
    np.ndim: lambda tape, a: a.ndim,
    np.size: lambda tape, a, axis=None: a.size if axis is None else a.shape[axis],
}
# No protocol tells a stand-in of a call of these, so the formula is given substitutes.
UNANNOUNCED: dict[str, Callable[..., Any]] = {
    "numpy.asarray": _asarray,
    "numpy.asanyarray": _asarray,
    "numpy.array": _copy,
    "scipy.special.logsumexp": _logsumexp,
    "scipy.special.softmax": partial(_softmax, "softmax"),
    "scipy.special.log_softmax": partial(_softmax, "log_softmax"),
}
