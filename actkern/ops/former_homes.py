"""A pickle of 0.1.0 names a function by the module that then defined it."""

import sys

MODULES = (
    *("by_name", "learned_slope", "normalise", "targets.threads"),
    *("matrix", "matrix.diagonals", "matrix.select", "matrix.triangles"),
)
sys.modules.update({f"actkern.{name}": sys.modules["actkern"] for name in MODULES})
