"""`fuse`: a formula is traced into a `scalar` function, which becomes an op like any other."""

from .fused import fuse

__all__ = ["fuse"]
