"""The kernel language: a few numbers processed together, and rows of them."""

from .jit import primitive, scalar
from .operations import (
    between,
    beyond,
    clamp,
    copysign,
    fma,
    full_like,
    if_any,
    keep_nan,
    maximum,
    minimum,
    polynomial,
    rarely,
    rint,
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
    "fma",
    "full_like",
    "if_any",
    "keep_nan",
    "maximum",
    "minimum",
    "polynomial",
    "primitive",
    "rarely",
    "rint",
    "scalar",
    "square_root",
    "where",
]
