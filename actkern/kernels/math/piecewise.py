"""A curve's core as 32 polynomial pieces: a quarter faster than its formula, given AVX-512.

Without that, fetching the coefficients costs more than the formula does.
"""

from collections.abc import Callable
from functools import wraps
from typing import NamedTuple

import numpy as np

from ...lanes import Lanes, between, clamp, fma, if_any, maximum, polynomial, rarely, where
from ...lanes.avx512 import ROWS, after, look_up
from ...lanes.features import features
from ...lanes.operations import literal
from ...lanes.values import aligned, joined
from .exact import integer_rounder, no_low_part

Formula = Callable[..., Lanes]


class Table(NamedTuple):
    steps: tuple[float, ...]  # a polynomial in t whose nearest integer is the row
    reach: tuple[float, float]  # t is clamped to this; if it ends at 0, the table is of -|t|
    tail: tuple[float, float]  # between these the table is 0 but the curve is not
    rows: str  # each has a centre, and then the coefficients about it, constant term first


def ramp(t: Lanes, left: Lanes) -> Lanes:
    """f(t) from f(-|t|), where f(t) - f(-t) = t."""
    return maximum(t, 0) + left


def step(t: Lanes, left: Lanes) -> Lanes:
    """f(t) from f(-|t|), where f(t) + f(-t) = 1."""
    return where(t < 0, left, 1 - left)


def folded(t: Lanes, low: Lanes) -> tuple[Lanes, Lanes]:
    """``-|t + low|``, in two parts."""
    down = -abs(t)
    flipped = (low.bits ^ t.bits ^ down.bits).view(t.dtype)
    return down, low if literal(low) == 0 else flipped


def tabulated(
    table: Table, complete: Callable[[Lanes, Lanes], Lanes] = lambda t, y: y, scale: float = 1
) -> Callable[[Formula], Formula]:
    """Leave a formula of t, and perhaps of its low part, only the far left tail.

    `complete` makes the formula's value of t and the table's, which is multiplied by `scale`.
    """

    def decorate(formula: Formula) -> Formula:
        @wraps(formula)
        def curve(t: Lanes, *low: Lanes) -> Lanes:
            if t.precision != 32 or t.is_on_gpu or not features().has_avx512:
                return formula(t, *low)
            core = complete(t, _evaluate(table, scale, t, *low or [no_low_part(t)]))

            def mended(core: Lanes, t: Lanes, *low: Lanes) -> Lanes:
                return rarely(between(t, *table.tail), lambda: formula(t, *low), core)

            def in_pairs() -> Lanes:
                """One stray element then costs the formula for two vectors, and not for all."""
                pairs = (operand.split(2) for operand in aligned(core, t, *low))
                return joined([*map(mended, *pairs)])

            return if_any(between(t, *table.tail), in_pairs, core)

        return curve

    return decorate


def _evaluate(table: Table, scale: float, t: Lanes, low: Lanes) -> Lanes:
    if table.reach[1]:
        t = clamp(t, *table.reach)
    else:
        t, low = folded(t, low)
        t = maximum(t, table.reach[0])
    offset, *steps = table.steps
    row = polynomial(t, (integer_rounder(t) + offset, *steps)).bits
    centre, *terms = np.array(table.rows.split(), np.float32).reshape(ROWS, -1).T
    distance = (t - look_up(centre, row)) + low
    total = look_up(terms.pop() * scale, row)
    for term in reversed(terms):
        row = after(total, row)
        total = fma(total, distance, look_up(term * scale, row))
    return total
