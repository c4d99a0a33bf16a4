"""The types of an elementwise op's result and of its arithmetic."""

from collections.abc import Sequence
from math import inf
from typing import Any

import numpy as np

from .. import dtypes
from ..definition import Argument, Default, Definition, Role
from .checks import FLOATS

BYTES = (np.dtype("i1"), np.dtype("u1"))


def choose_types(
    op: Definition, kinds: Sequence[Any], dtype: Any = None
) -> tuple[np.dtype, np.dtype]:
    """The result's type and the one to compute in. `kinds` has a dtype, a Python number or None
    for each argument."""
    pairs = [*zip(op.arguments, kinds, strict=True)]
    if dtype is None:
        wanted = dtypes.promote([kind for argument, kind in pairs if argument.is_operand])
    else:
        wanted = named_type(op.name, dtype)
    if op.saturates_bytes and wanted in BYTES:
        return wanted, dtypes.FLOAT32
    if op.keeps_integers and wanted.kind in "iu" and all(_suits_integers(*each) for each in pairs):
        return wanted, wanted
    if dtype is not None and not dtypes.is_float(wanted):
        raise TypeError(
            f"{op.name}: dtype={wanted} is not possible with these arguments; it takes {FLOATS}"
        )
    result = dtypes.as_float(wanted)
    return result, dtypes.compute_type(result)


def absent_bound(role: Role, dtype: np.dtype) -> float:
    lowest, highest = (
        (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-inf, inf)
    )
    return lowest if role is Role.LOWER else highest


def named_type(op: str, dtype: Any) -> np.dtype:
    try:
        return dtypes.native(dtypes.named(dtype))
    except TypeError:
        raise TypeError(
            f"{op}: dtype={dtype!r} is not a type; it takes {dtypes.ACCEPTED}"
        ) from None


def _suits_integers(argument: Argument, kind: Any) -> bool:
    if argument.is_operand or kind is None or type(kind) is Default:
        return True
    return argument.is_bound and (isinstance(kind, int) or np.result_type(kind).kind in "biu")
