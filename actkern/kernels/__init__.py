"""What is computed. Importing a family of activations declares its ops."""

from . import (
    aliases,
    arithmetic,
    clipped,
    exponential_units,
    gated,
    gelu,
    hyperbolic,
    powers,
    probability,
    rectifiers,
    self_gated,
    sigmoids,
    trigonometric,
)
from .declaring import DEFINITIONS

__all__ = [
    "DEFINITIONS",
    "aliases",
    "arithmetic",
    "clipped",
    "exponential_units",
    "gated",
    "gelu",
    "hyperbolic",
    "powers",
    "probability",
    "rectifiers",
    "self_gated",
    "sigmoids",
    "trigonometric",
]
