"""NumPy's and SciPy's ufuncs on lanes, by name, with their results for every real type.

Operands have the types of the ufunc's loop: a bool is a `Mask`, and a 16-bit float is a float32.
"""

from .table import SLOPES, UFUNCS

__all__ = ["SLOPES", "UFUNCS"]
