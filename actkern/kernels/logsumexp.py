"""The logarithm of a row's sum of exponentials."""

from math import inf

from ..lanes import Lanes, fma, maximum, where
from ..lanes.row import SUM, Row, Value
from .math.exponential import LIFT, lifted_exp, vanishing_point
from .math.logarithm import log1p


class LogSum:
    """Its `value` is -inf for a row that holds nothing else, where every `weight` is 0."""

    def __init__(self, row: Row, score: Value) -> None:
        self.peak = peak = row.maximum(score)
        centre = where(peak == -inf, 0, peak)

        def lifted() -> Lanes:
            t = where((x := score()) == centre, 0, x - centre)  # even if both are infinite
            return lifted_exp(1, maximum(t, vanishing_point(t)))

        def terms() -> tuple[Lanes, Lanes]:
            is_peak = (weight := self._lifted()) == LIFT
            return where(is_peak, 0, weight), is_peak.astype(weight.dtype)

        # The peak's own weight of 1 is left out of the sum, or it would swamp a tiny remainder.
        self._lifted = row.keep(lifted)
        others, ties = row.reduce(terms, SUM, SUM)
        rest = fma(others, 1 / LIFT, maximum(ties - 1, 0))
        self.value = peak + log1p(rest)
        self._share = (1 / LIFT) / (1 + rest)

    def weight(self) -> Lanes:
        """The softmax of the scores."""
        return self._lifted() * self._share


def with_weights(row: Row) -> None:
    whole = LogSum(row, lambda: row.read(0))
    row.write(0, whole.value)
    row.store(whole.weight, 1)
