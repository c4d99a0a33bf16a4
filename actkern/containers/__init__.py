"""Other libraries' arrays: each is taken apart, mostly by its own code, and put back together."""

from .bound import Apply
from .protocols import delegate, delegate_each, is_container

__all__ = ["Apply", "delegate", "delegate_each", "is_container"]
