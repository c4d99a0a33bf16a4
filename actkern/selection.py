"""Chooses the kernel for a call from its arguments' types, and rounds its parameters."""

from collections.abc import Sequence
from math import copysign, inf
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import checks, dtypes
from .definition import BOUNDS, Definition, Omitted
from .targets.device_array import DeviceArray, as_array
from .targets.kernel import Argument, Constant, Kernel, Stream, Uniform

BYTES = (np.dtype("i1"), np.dtype("u1"))
SMALL = 1 << 16  # elements: a parameter this small is converted once, not again for every row


def as_numbers(op: str, name: str, value: Any) -> Any:
    """An array of an accepted type, or a Python number, which has no type yet."""
    if dtypes.is_weak(value) or type(value) is Omitted:
        return value
    array = checks.as_rectangular(op, name, value)
    if not dtypes.is_real(array.dtype):
        found = type(value).__name__ if array.dtype == object and not array.ndim else array.dtype
        raise TypeError(f"{op}: {name} has type {found}; it takes {dtypes.ACCEPTED}")
    return array


def select(
    op: Definition, values: Sequence[Any], dtype: DTypeLike | None, casting: str
) -> tuple[Kernel, list[Any]]:
    """The kernel and its inputs, for `values` from `as_numbers`. Large inputs are not yet cast."""
    operands = dict(zip(op.operands, values, strict=False))
    parameters = dict(zip(op.parameters, values[len(operands) :], strict=True))
    scaled = op.by_name and not _is_constant(parameters["scale"], 1.0)
    if op.by_name and not scaled:
        del parameters["scale"]
    kinds = [getattr(value, "dtype", value) for value in operands.values()]
    storage, compute = choose_types(op, kinds, parameters, dtype)

    arguments: list[Argument] = [Stream(storage)] * len(operands)
    inputs = [_operand(op, name, value, storage, casting) for name, value in operands.items()]
    for name, value in parameters.items():
        argument, passed = _parameter(op, name, value, storage, compute)
        arguments.append(argument)
        if not isinstance(argument, Constant):
            inputs.append(passed)
    return Kernel(op.formula, compute, tuple(arguments), storage, scaled, op.outputs), inputs


def choose_types(
    op: Definition, operands: Sequence[Any], parameters: dict[str, Any], dtype: DTypeLike | None
) -> tuple[np.dtype, np.dtype]:
    """The type of the result and the type to compute in."""
    wanted = dtypes.promote(operands) if dtype is None else dtypes.native(dtypes.named(dtype))
    if op.by_name and wanted in BYTES:
        return wanted, dtypes.FLOAT32
    keeps_integers = op.integers and all(map(_suits_integers, parameters, parameters.values()))
    if wanted.kind in "iu" and keeps_integers:
        return wanted, wanted
    if dtype is not None and not dtypes.is_float(wanted):
        raise TypeError(
            f"{op.name}: dtype={wanted} is not possible with these arguments; "
            "it takes float16, bfloat16, float32 and float64"
        )
    storage = dtypes.as_float(wanted)
    return storage, dtypes.compute_type(storage)


def absent_bound(name: str, compute: np.dtype) -> float:
    if compute.kind == "f":
        return -inf if name == "low" else inf
    return np.iinfo(compute).min if name == "low" else np.iinfo(compute).max


def _suits_integers(name: str, value: Any) -> bool:
    if value is None or type(value) is Omitted:
        return True
    return name in BOUNDS and (type(value) is int or np.result_type(value).kind in "biu")


def _is_constant(value: Any, constant: Any) -> bool:
    shape = getattr(value, "shape", ())
    if not isinstance(constant, float) or shape or type(value) is DeviceArray:
        return False
    number = value.item() if hasattr(value, "item") else value  # or a signalling NaN would warn
    return number == constant and copysign(1, number) == copysign(1, constant)


def _operand(op: Definition, name: str, value: Any, storage: np.dtype, casting: str) -> Any:
    if dtypes.is_weak(value):
        if dtypes.is_float(storage):
            return rounded(value, storage)
        if type(value) is int and storage.kind in "iu":
            if clamped(value, storage) != value:
                raise OverflowError(f"{op.name}: {name} does not fit {storage}; pass a float")
            return np.asarray(value, storage)
        value = np.asarray(value)
    if value.dtype != storage and not dtypes.can_cast(value.dtype, storage, casting):
        raise TypeError(
            f"{op.name}: cannot cast {name} from {value.dtype} to {storage} with "
            f"casting={casting!r}; pass another dtype, or casting='unsafe'"
        )
    return value


def _parameter(
    op: Definition, name: str, value: Any, storage: np.dtype, compute: np.dtype
) -> tuple[Argument, Any]:
    if value is None:
        return Constant(absent_bound(name, compute)), None
    if _is_constant(value, op.usual.get(name)):
        return Constant(float(value)), None
    dtype = storage if op.is_bound(name) and dtypes.is_float(storage) else compute
    if dtype.kind in "iu" and getattr(value, "size", 1) > SMALL:
        return Stream(dtypes.native(value.dtype)), value  # the kernel saturates it as it reads
    if dtype.kind in "iu":
        value = clamped(value, dtype)
    if getattr(value, "size", 1) <= SMALL:
        value = rounded(value, dtype)
    if (
        op.forbid
        and op.forbid.parameter == name
        and _any_forbidden(op.forbid.applies, value, dtype)
    ):
        raise ValueError(f"{op.name}: {name} {op.forbid.reason}")
    return (Stream if value.ndim else Uniform)(dtype), value


def rounded(value: Any, dtype: np.dtype) -> Any:
    if type(value) in (np.ndarray, DeviceArray) and value.dtype is dtype:
        return value
    if type(value) is int and dtypes.is_float(dtype):
        value = float(value) if value.bit_length() < 1024 else inf if value > 0 else -inf
    with np.errstate(all="ignore"):
        return as_array(value).astype(dtype)


def clamped(bound: Any, dtype: np.dtype) -> Any:
    """An integer bound, brought inside the range of `dtype` so that casting cannot wrap it."""
    limits = np.iinfo(dtype)
    if type(bound) is int:
        return min(max(bound, limits.min), limits.max)
    return (
        bound
        if np.can_cast(bound.dtype, dtype)
        else np.clip(np.asarray(bound), limits.min, limits.max)
    )


def _any_forbidden(applies: Any, value: Any, dtype: np.dtype) -> bool:
    value = np.asarray(value)
    if value.size <= SMALL:
        return bool(applies(value).any())
    flags: Any = ["buffered", "external_loop"]
    with np.errstate(all="ignore"):
        pieces = np.nditer(value, flags, op_dtypes=[dtype], casting="unsafe")
        return any(applies(piece).any() for piece in pieces)
