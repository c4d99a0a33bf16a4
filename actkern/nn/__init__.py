"""Importing this registers actkern's custom ops with PyTorch, as an exported program needs."""

from ..graphs import public_op as _public_op  # noqa: F401
