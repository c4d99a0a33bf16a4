"""A row's peak and its sum of exponentials, from a single reading of a row that is not held.

Each part of the row gives its own peak, and its sum as measured from that. Of two parts, the one
with the lower peak is rescaled to the other's, and the sums are added.
"""

from collections.abc import Callable, Sequence

from ..lanes import Lanes, fma, maximum, rough, where
from ..lanes.row import Row, carried, two_sum
from .math.exact import exact_product
from .math.exponential import lifted_exp, negative_expm1, vanishing_point
from .math.reduction import LIFT

NEAR = -0.5  # an exponent above it rescales by so little that the errors could pile up


def peak_and_sum(
    row: Row,
    summarise: Callable[[], tuple[Lanes, Lanes]],
    peak_weight: float,
    rate: Lanes | None = None,
) -> tuple[Lanes, Lanes]:
    """Gives what `summarise` would for the whole row, whose terms are ``e^((x - peak) * rate)``.

    `peak_weight` is what a sum lacks because it leaves its own peak out.
    """
    if not row.has_parts:
        return summarise()

    def with_error() -> Sequence[Lanes]:
        peak, total = summarise()
        return peak, total, total.like(0)

    def merge(first: Sequence[Lanes], second: Sequence[Lanes]) -> list[Lanes]:
        (peak, high, high_error), (low_peak, *low) = _ordered(first, second)
        t, t_low = exponent(low_peak, peak, rate)
        if rough.is_rough(t):  # a thread merges too few parts for 16 bits to show their errors
            lowered = lifted_exp((low[0] + peak_weight) / LIFT, where(t == t, t, 0))
            return [peak, high + lowered, high.like(0)]
        rescaled = _rescaled(*carried(low, peak.like(peak_weight)), t, t_low)
        total, error = carried(rescaled, high)
        return [peak, total, error + high_error]

    peak, total, error = row.in_parts(with_error, merge)
    return peak, total + error


def exponent(x: Lanes, peak: Lanes, rate: Lanes | None) -> tuple[Lanes, Lanes]:
    """Gives ``(x - peak) * rate`` in two parts, since rounding it would cost e^t many ULP."""
    gap, gap_low = two_sum(x, -peak)
    if rate is None:
        return gap, gap_low
    t, low = exact_product(gap, rate)
    return t, fma(gap_low, rate, low)


def _ordered(first: Sequence[Lanes], second: Sequence[Lanes]) -> tuple[list[Lanes], list[Lanes]]:
    """Puts the higher peak first. Ties are settled too, so that threads agree to the last bit."""
    is_higher = first[-1] > second[-1]
    for a, b in zip(first[-2::-1], second[-2::-1], strict=True):
        is_higher = (a > b) | ((a == b) & is_higher)
    pairs = [*zip(first, second, strict=True)]
    return [where(is_higher, a, b) for a, b in pairs], [where(is_higher, b, a) for a, b in pairs]


def _rescaled(total: Lanes, error: Lanes, t: Lanes, t_low: Lanes) -> tuple[Lanes, Lanes]:
    """Multiplies a sum by e^t. On a slowly rising row, it only takes off the little that goes."""
    t = where(t == t, maximum(t, vanishing_point(t)), 0)  # it is NaN for two equal infinities
    is_near, is_gone = t > NEAR, t == vanishing_point(t)
    shrunk = lifted_exp((total + error) / LIFT, t, where(is_near | is_gone, 0, t_low))
    kept = where(is_near, total, 0), where(is_near, error, 0)
    return carried(kept, where(is_near, total * negative_expm1(t), shrunk))
