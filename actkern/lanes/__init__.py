"""The kernel language: a few numbers processed together, and rows of them."""

from .jit import primitive, scalar
from .operations import (
    between,
    beyond,
    clamp,
    copysign,
    either_is_nan,
    fma,
    full_like,
    if_any,
    keep_nan,
    maximum,
    minimum,
    nan_where,
    polynomial,
    rarely,
    rint,
    small_product,
    square_root,
    where,
)
from .values import Lanes, Mask

__all__ = [
    "Lanes",
    "Mask",
    "between",
    "beyond",
    "clamp",
    "copysign",
    "either_is_nan",
    "fma",
    "full_like",
    "if_any",
    "keep_nan",
    "maximum",
    "minimum",
    "nan_where",
    "polynomial",
    "primitive",
    "rarely",
    "rint",
    "scalar",
    "small_product",
    "square_root",
    "where",
]
