"""Fit the float32 curves that are made of polynomial pieces: ``python -m tools.fit_tables``.

Each piece is a minimax fit of the relative error, by Lawson's reweighted least squares. Its
coefficients are rounded to float32 one at a time, and the rest refitted to make up for it.
"""

from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from reference import FORMULAS, exact

TARGET = Path(__file__).parents[1] / "actkern/kernels/math/tables.py"
ROWS, TERMS = 32, 7
NEGLIGIBLE = 2.0**-191  # zero in float32, even after a division by any ordinary parameter
NEAR_ROOT, SIZE_NEAR_ROOT = 0.55, 0.3  # there, a slope's error counts against this size


class Curve(NamedTuple):
    """An op's reference formula from `stop` down to about `start`, and flat outside.

    The pieces at `start` are `grading` times as dense as those at `stop`.
    """

    op: str
    start: float
    stop: float = 0
    grading: float = 1

    def steps(self) -> list[float]:
        """A polynomial whose nearest integer is the row."""
        length = self.stop - self.start
        if self.stop:
            slope = (ROWS - 2) / length
            return [round(slope * self.stop + 0.5), float(np.float32(-slope))]
        slope = 2 * (ROWS - 1.5) / (length * (1 + self.grading))
        bend = slope * (self.grading - 1) / (2 * length)
        return [0, *np.trim_zeros(np.float32([-slope, bend])).tolist()]

    def position(self, rows: NDArray[np.float64]) -> NDArray[np.float64]:
        x = np.linspace(self.stop + 2 * bool(self.stop), self.start - 2, 10**6)
        return np.interp(rows, np.polyval(self.steps()[::-1], x), x)


CURVES = [
    Curve("gelu_erf", -7.5, grading=4.5),
    Curve("gelu_erf_bwd", -8, grading=5),
    Curve("gelu_tanh_bwd", -6.6, grading=7),
    Curve("soft_relu", -30),
    Curve("swish_bwd", -23),
    Curve("mish_bwd", -12, 9.5),
]


def fit_piece(op: str, high: float, low: float) -> tuple[list[float], float]:
    """The centre and then the coefficients, constant term first; and the largest error."""
    nodes = (1 - np.cos(np.pi * (np.arange(20 * TERMS) + 0.5) / (20 * TERMS))) / 2
    margin = 1e-4 * (high - low)  # the row is chosen in float32
    x = low - margin + (high - low + 2 * margin) * nodes
    y, root = exact(op, x), FORMULAS[op].root
    size = np.maximum(abs(y), SIZE_NEAR_ROOT * (abs(x - root) < NEAR_ROOT) if root else 0)

    # Of the nearby centres, the one whose value loses least when it is rounded.
    centres = np.float32((low + high) / 2 + (high - low) * np.linspace(-0.02, 0.02, 201))
    values = exact(op, centres)
    centre = centres[np.argmin(abs(np.float32(values) / values - 1))] if high else np.float32(0)
    fixed = [] if high else [float(np.float32(exact(op, 0.0)))]

    basis, emphasis = (x - centre)[:, None] ** np.arange(TERMS), np.ones(x.size)
    while len(fixed) < TERMS:
        rest, free_basis = y - basis[:, : len(fixed)] @ fixed, basis[:, len(fixed) :]
        for _ in range(60):
            scale = np.sqrt(emphasis) / size
            free = np.linalg.lstsq(free_basis * scale[:, None], rest * scale)[0]
            error = abs(free_basis @ free - rest) / size
            emphasis = emphasis * error / (emphasis @ error) + 1e-12
        fixed.append(float(np.float32(free[0])))
    return [float(centre), *fixed], float(max(abs(basis @ fixed - y) / size))


def source_of(curve: Curve) -> str:
    def flat(x: float) -> tuple[list[float], float]:
        return [0, float(exact(curve.op, x)), *[0] * (TERMS - 1)], 0

    def spelled(*numbers: float) -> list[str]:
        return [str(np.float32(number)).replace("e-0", "e-") for number in numbers]

    edges = curve.position(np.arange(ROWS) - 0.5)
    pieces = [fit_piece(curve.op, *ends) for ends in pairwise(edges[bool(curve.stop) :])]
    rows, errors = zip(*[flat(np.inf)] * bool(curve.stop), *pieces, flat(-np.inf), strict=True)
    far = np.arange(round(curve.start), -200, -0.25)
    tail = edges[-1] + 0.01, far[abs(exact(curve.op, far)) < NEGLIGIBLE][0]
    reach = curve.position(np.array([ROWS - 1, 0]))
    return "\n".join(
        [
            f"{curve.op.upper()} = Table(  # relative error {max(errors) * 2**24:.2g} * 2^-24",
            f"    steps=({', '.join(spelled(*curve.steps()))}),",
            f"    reach=({', '.join(spelled(*reach))}),",
            f"    tail=({', '.join(spelled(*tail))}),",
            '    rows="""',
            *(" ".join(spelled(*row)) for row in rows),
            '""",',
            ")",
        ]
    )


if __name__ == "__main__":
    head = '"""Written by tools/fit_tables.py."""\n\nfrom .piecewise import Table'
    TARGET.write_text("\n\n".join([head, *map(source_of, CURVES)]) + "\n")
