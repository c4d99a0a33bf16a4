"""Sparse arrays. This package handles their structure, and is handed the op for their values."""

from .elementwise import map_values
from .products import masked_matmul, matmul
from .rows import softmax, softmax_bwd

__all__ = ["map_values", "masked_matmul", "matmul", "softmax", "softmax_bwd"]
