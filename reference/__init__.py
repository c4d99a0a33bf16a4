"""What every op should return, worked out with none of actkern's code.

``formulas`` states each activation once, ``arithmetic`` evaluates it in float64 or in mpmath,
and ``error`` measures a result against it.
"""

from reference.error import exact, ulp_error
from reference.formulas import ACTIVATIONS, FORMULAS, bound

__all__ = ["ACTIVATIONS", "FORMULAS", "bound", "exact", "ulp_error"]
