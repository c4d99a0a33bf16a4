"""Formulas: traced onto a tape, typed as a graph, divided into stages and lowered to jobs."""

from ..migrations import restore_formulas
from .derivatives import bwd, value_and_grad
from .explaining import explain
from .fused import fuse
from .pullbacks import through_graph
from .stored import from_data, to_data

__all__ = ["bwd", "explain", "from_data", "fuse", "through_graph", "to_data", "value_and_grad"]

for _function in (bwd, explain, from_data, fuse, value_and_grad):
    _function.__module__ = "actkern"  # which is where a pickle will look for it
restore_formulas()
