"""Sparse arrays. This package handles their structure, and is handed the op for their values."""

from .elementwise import map_values
from .rows import softmax, softmax_bwd

__all__ = ["map_values", "softmax", "softmax_bwd"]
