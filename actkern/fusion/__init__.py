"""Formulas: traced onto a tape, typed as a graph, divided into stages and lowered to jobs."""

from .derivatives import bwd, value_and_grad
from .fused import fuse

__all__ = ["bwd", "fuse", "value_and_grad"]
