"""A few numbers processed together: the type that every activation is written on."""

from .jit import LanesType, primitive, scalar
from .operations import (
    any_lane,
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
    "LanesType",
    "Mask",
    "any_lane",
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
