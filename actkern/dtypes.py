"""Which types the ops take, and which they give."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

FLOAT16, FLOAT32, FLOAT64 = np.dtype("f2"), np.dtype("f4"), np.dtype("f8")
ACCEPTED = "float16, bfloat16, float32, float64, integers and bool"
_ZEROS = {bool: False, int: 0, complex: 0j}
NUMBERS = "bool, integers, float16, bfloat16, float32, float64, complex64 and complex128"


@cache
def bfloat16() -> np.dtype:
    import ml_dtypes  # on demand: it takes longer to import than Numba does

    return np.dtype(ml_dtypes.bfloat16)


def is_bfloat16(dtype: np.dtype) -> bool:
    return dtype.type.__name__ == "bfloat16" and dtype == bfloat16()


def is_16_bit_float(dtype: np.dtype) -> bool:
    return dtype == FLOAT16 or is_bfloat16(dtype)


def is_float(dtype: np.dtype) -> bool:
    return dtype in (FLOAT32, FLOAT64) or is_16_bit_float(dtype)


def named(dtype: Any) -> np.dtype:
    """What a caller means by `dtype`. NumPy knows the name "bfloat16" only after the import."""
    return bfloat16() if isinstance(dtype, str) and dtype == "bfloat16" else np.dtype(dtype)


def is_real(dtype: np.dtype) -> bool:
    return dtype.kind in "biu" or is_float(native(dtype))


def is_number(dtype: np.dtype) -> bool:
    return is_real(dtype) or dtype.char in "FD"


def native(dtype: np.dtype) -> np.dtype:
    """In this machine's byte order, and by one name: C's long and long long may be one type."""
    if dtype.kind in "iu":
        return np.dtype(f"{dtype.kind}{dtype.itemsize}")
    return dtype if dtype.isnative else dtype.newbyteorder()


def canonical(dtype: np.dtype) -> np.dtype:
    """By one name, in its own byte order."""
    return native(dtype) if dtype.isnative else native(dtype).newbyteorder()


def is_weak(value: Any) -> bool:
    """Is this a Python number, which takes the type of the arrays beside it?"""
    return isinstance(value, int | float) and not isinstance(value, np.generic)


def kind_of(value: Any) -> Any:
    """What `promote` takes: a dtype, or a Python number."""
    return value if is_weak(value) or type(value) is complex else value.dtype


def promote(values: Sequence[np.dtype | complex]) -> np.dtype:
    """NumPy's promotion, with bfloat16 as a peer of float16: most types have no rule for it."""
    dtypes = [native(value) for value in values if isinstance(value, np.dtype)]
    if len(values) == 1 and type(values[0]) is int and 2**63 <= values[0] < 2**64:
        return np.dtype("u8")  # alone, a number is not weak
    numbers = [_ZEROS.get(type(value), 0.0) for value in values if not isinstance(value, np.dtype)]
    result = np.result_type(*(FLOAT16 if is_bfloat16(d) else d for d in dtypes), *numbers)
    if result == FLOAT16 and any(map(is_bfloat16, dtypes)):
        return FLOAT32 if FLOAT16 in dtypes else bfloat16()
    return result


def as_float(dtype: np.dtype) -> np.dtype:
    return dtype if is_float(dtype) else np.result_type(dtype, FLOAT32)


def compute_type(storage: np.dtype) -> np.dtype:
    return FLOAT32 if is_16_bit_float(storage) else storage


def can_cast(have: np.dtype, want: np.dtype, casting: Any) -> bool:
    """`np.can_cast`, except that ml_dtypes does not count bfloat16 and float16 as one kind."""
    if casting == "same_kind":
        have, want = (FLOAT16 if is_bfloat16(native(d)) else d for d in (have, want))
    return np.can_cast(have, want, casting)


def epsilon(dtype: np.dtype) -> float:
    """The spacing of its numbers at 1, or 0 for a type that is exact."""
    if is_bfloat16(native(dtype)):
        return 2.0**-7
    return float(np.finfo(dtype).eps) if dtype.kind == "f" else 0.0


def sum_type(dtype: np.dtype) -> np.dtype:
    """The type of NumPy's sum: small integers widen."""
    return np.dtype({"b": "i8", "i": "i8", "u": "u8"}.get(dtype.kind, native(dtype)))


def wide_type(dtype: np.dtype) -> np.dtype:
    return np.dtype({"b": "i8", "i": "i8", "u": "u8", "c": "c16"}.get(dtype.kind, "f8"))
