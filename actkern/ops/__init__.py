"""The public functions. Importing each module registers its own."""

from . import (
    activations,
    by_name,
    diagonals,
    learned_slope,
    linear_loss,
    log_sums,
    losses,
    norms,
    pairs,
    selection,
    softmax,
    triangles,
)

__all__ = [
    "activations",
    "by_name",
    "diagonals",
    "learned_slope",
    "linear_loss",
    "log_sums",
    "losses",
    "norms",
    "pairs",
    "selection",
    "softmax",
    "triangles",
]
