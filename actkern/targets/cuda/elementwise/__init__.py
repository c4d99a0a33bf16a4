"""The elementwise kernels. `division` shares out the work, and `flat` and `tiled` emit the code."""

from ..grid import Geometry, Grid
from . import flat, tiled
from .division import transposition


def grid_for(geometry: Geometry) -> Grid:
    tiles = transposition(geometry)
    return tiled.grid_for(geometry, tiles) if tiles else flat.grid_for(geometry)
