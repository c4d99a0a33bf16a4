"""Fit the math primitives' coefficients: ``python -m tools.fit_coefficients``.

Each fit is a minimax one, found by Lawson's reweighted least squares in 80 digits. Coefficients are
rounded to the working type one at a time, and the rest refitted to make up for it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import mpmath as mp
import numpy as np

mp.mp.dps = 80
TARGET = Path(__file__).parents[1] / "actkern/kernels/math/coefficients.py"
Curve = Callable[[mp.mpf], mp.mpf]


@dataclass
class Fit:
    """Approximate `function` on `interval`; `weight` turns a miss into the result's error."""

    name: str
    meaning: str
    function: Curve
    weight: Curve
    interval: dict[int, tuple[mp.mpf, mp.mpf]]
    terms: dict[int, int]
    rational: bool = False  # over a monic polynomial with as many free terms


def solve(fit: Fit, bits: int) -> tuple[list[float], float]:
    """Return the coefficients, constant terms first, and the largest error."""
    (low, high), terms = fit.interval[bits], fit.terms[bits]
    unknowns = terms * (1 + fit.rational)
    count = 12 * unknowns
    nodes = [(1 - mp.cospi(mp.mpf(2 * i + 1) / (2 * count))) / 2 for i in range(count)]
    # A rational fit spans a long interval, and changes fastest at its start.
    x = np.array([low + (high - low) * node ** (1 + fit.rational) for node in nodes])
    y, weight = np.vectorize(fit.function)(x), np.vectorize(fit.weight)(x)
    powers = np.stack([x**k for k in range(terms)], axis=1)
    basis, goal = powers, y
    if fit.rational:
        basis, goal = np.hstack([powers, -y[:, None] * powers]), y * x**terms

    fixed: list[float] = []
    emphasis, denominator = np.ones(count, object), (1 + x) ** (terms * fit.rational)
    for step in range(60 + 4 * unknowns):
        known, scale = len(fixed), emphasis ** mp.mpf(0.5) * weight / denominator
        rest = (goal - basis[:, :known] @ np.array(fixed, object)) * scale
        rows = basis[:, known:] * scale[:, None]
        free = mp.lu_solve(mp.matrix((rows.T @ rows).tolist()), mp.matrix(list(rows.T @ rest)))
        coefficients = np.array([*fixed, *free], object)
        if step >= 60 and step % 4 == 3:
            fixed.append(float(np.dtype(f"f{bits // 8}").type(float(free[0]))))
            coefficients[known] = fixed[-1]
        if fit.rational:
            denominator = powers @ coefficients[terms:] + x**terms
        error = abs((basis @ coefficients - goal) * weight / denominator)
        if step >= 3:
            emphasis = emphasis * error / (emphasis @ error) + mp.mpf(10) ** -12
    return fixed, float(max(error))


def atanh_series(z: mp.mpf) -> mp.mpf:
    return (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z


def odd_series(function: Curve) -> Curve:
    return lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z


def inverse_mills(a: mp.mpf) -> mp.mpf:
    return mp.exp(-a * a / 2) / mp.ncdf(-a)


def both(low: mp.mpf, high: mp.mpf) -> dict[int, tuple[mp.mpf, mp.mpf]]:
    return {32: (low, high), 64: (low, high)}


REDUCED = both(-mp.ln(2) / 2 * 1.001, mp.ln(2) / 2 * 1.001)
NEAR_ONE = both(0, (3 - 2 * mp.sqrt(2)) ** 2 * 1.001)
# In float32 a large angle's quarter turns are counted with an error of up to 0.03.
QUADRANT = {32: (0, (mp.pi / 4 * 1.06) ** 2), 64: (0, (mp.pi / 4 * 1.002) ** 2)}
FITS = [
    Fit(
        "EXP",
        "e^r = 1 + r P(r) for |r| <= ln(2)/2",
        lambda r: mp.expm1(r) / r,
        lambda r: abs(r) / mp.exp(r),
        REDUCED,
        {32: 5, 64: 11},
    ),
    Fit(
        "EXPM1",
        "e^r - 1 = r + r^2 P(r) for |r| <= ln(2)/2",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 / abs(mp.expm1(r)),
        REDUCED,
        {32: 5, 64: 10},
    ),
    Fit(
        "COTH",
        "r coth(r/2) = 2 + r^2 P(r^2) for |r| <= ln(2)/2",
        lambda z: (mp.sqrt(z) * mp.coth(mp.sqrt(z) / 2) - 2) / z,
        lambda z: z * mp.sqrt(z) / 2,
        both(0, (mp.ln(2) / 2 * 1.001) ** 2),
        {32: 2, 64: 5},
    ),
    Fit(
        "TANH",
        "tanh(r) = r + r^3 P(r^2) for |r| <= ln(2)/4",
        odd_series(mp.tanh),
        lambda z: z,
        both(0, (mp.ln(2) / 4 * 1.001) ** 2),
        {32: 2, 64: 6},
    ),
    Fit(
        "LOG",
        "2 atanh(s) = 2s + s^3 P(s^2) for |s| <= 3 - 2 sqrt(2)",
        atanh_series,
        lambda z: z / 2,
        NEAR_ONE,
        {32: 3, 64: 7},
    ),
    Fit(
        "LOG1P",
        "2 atanh(s) = 2s + s^3 P(s^2) for |s| <= 1/3",
        atanh_series,
        lambda z: z / 2,
        both(0, mp.mpf(1) / 9),
        {32: 4, 64: 10},
    ),
    Fit(
        "LOG_EXTENDED",
        "2 atanh(s) = 2s + 2/3 s^3 + s^5 P(s^2) for |s| <= 3 - 2 sqrt(2)",
        lambda z: (atanh_series(z) - mp.mpf(2) / 3) / z,
        lambda z: z * z / 2,
        NEAR_ONE,
        {32: 3, 64: 7},
    ),
    Fit(
        "NORMAL",
        "e^(-a^2/2) / Phi(-a) = 2 + a (sqrt(2 pi) - P(a) / Q(a)); P, then Q less its leading 1",
        lambda a: float(mp.sqrt(2 * mp.pi)) - (inverse_mills(a) - 2) / a,
        lambda a: a / inverse_mills(a),
        {32: (0, mp.mpf(14.5)), 64: (0, mp.mpf(38.7))},
        {32: 4, 64: 10},
        rational=True,
    ),
    Fit(
        "MILLS",
        "e^(a^2/2) Phi(-a) = P(a) / Q(a), as closely as GELU's slope needs; P, then Q less its 1",
        lambda a: 1 / inverse_mills(a),
        lambda a: 1 / (0.3 + max(0, a - 1.35) / mp.sqrt(2 * mp.pi)),
        {32: (0, mp.mpf(14.7)), 64: (0, mp.mpf(38.9))},
        {32: 4, 64: 10},
        rational=True,
    ),
    Fit(
        "ERF",
        "erfc(a) = e^-(a + a P(a)), as closely as erf needs",
        lambda a: -mp.log(mp.erfc(a)) / a - 1,
        lambda a: a * mp.erfc(a) / mp.erf(a),
        {32: (0, mp.mpf(4)), 64: (0, mp.mpf(6))},
        {32: 8, 64: 23},
    ),
    Fit(
        "SIN",
        "sin(r) = r + r^3 P(r^2) for |r| <= pi/4",
        odd_series(mp.sin),
        lambda z: z,
        QUADRANT,
        {32: 3, 64: 6},
    ),
    Fit(
        "COS",
        "cos(r) = 1 + r^2 P(r^2) for |r| <= pi/4",
        lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
        lambda z: z / mp.cos(mp.sqrt(z)),
        QUADRANT,
        {32: 4, 64: 7},
    ),
    Fit(
        "ASIN",
        "asin(s) = s + s^3 P(s^2) for |s| <= 1/2",
        odd_series(mp.asin),
        lambda z: z,
        both(0, mp.mpf(0.25)),
        {32: 5, 64: 12},
    ),
    Fit(
        "ATAN",
        "atan(t) = t + t^3 P(t^2) for |t| <= tan(pi/8)",
        odd_series(mp.atan),
        lambda z: z,
        both(0, (mp.tan(mp.pi / 8) * 1.001) ** 2),
        {32: 4, 64: 10},
    ),
]


def gelu_tanh(x: mp.mpf) -> mp.mpf:
    return x / (1 + mp.exp(-mp.sqrt(8 / mp.pi) * (x + mp.mpf("0.044715") * x**3)))


# The curves whose slopes cross zero, each a little to the left of 0.
DIPPING: dict[str, Curve] = {
    "GELU_ERF": lambda x: x * mp.ncdf(x),
    "GELU_TANH": gelu_tanh,
    "MISH": lambda x: x * mp.tanh(mp.log1p(mp.exp(x))),
    "SWISH": lambda x: x / (1 + mp.exp(-x)),
}
ROOT_RADIUS = 1 / 16


def about_root(name: str, curve: Curve) -> list[str]:
    """Gives the lines that hold the root of a curve's slope, and the slope's fit round it."""
    root = mp.findroot(lambda x: mp.diff(curve, x), -1)

    def ratio(d: mp.mpf) -> mp.mpf:
        return mp.diff(curve, root + d) / d

    fit = Fit(name, "", ratio, lambda d: 1 / ratio(d), both(-ROOT_RADIUS, ROOT_RADIUS), {32: 4})
    coefficients, error = solve(fit, 32)
    values = (f"    {value!r}," for value in (float(root), *coefficients))
    return [f"{name}_ROOT = (  # relative error {error * 2**24:.2g} * 2^-24", *values, ")"]


def root_lines() -> list[str]:
    meaning = "# A slope at root + d is d P(d) for |d| <= ROOT_RADIUS; the root, then P in float32"
    fits = (line for name, curve in DIPPING.items() for line in about_root(name, curve))
    return ["", meaning, f"ROOT_RADIUS = {ROOT_RADIUS}", *fits]


def main() -> None:
    lines = ['"""Written by tools/fit_coefficients.py. Keyed by bits; constant terms first."""']
    for fit in FITS:
        lines += ["", f"# {fit.meaning}", f"{fit.name} = {{"]
        for bits, mantissa in ((32, 24), (64, 53)):
            coefficients, error = solve(fit, bits)
            lines.append(
                f"    {bits}: (  # relative error {error * 2**mantissa:.2g} * 2^-{mantissa}"
            )
            print(fit.name, lines[-1])
            lines += [*(f"        {value!r}," for value in coefficients), "    ),"]
        lines.append("}")
    lines += root_lines()
    lines += ["", "# 2/pi = c0 + c1 2^-p + c2 2^-2p + ..., for p digits", "TWO_OVER_PI = {"]
    for bits, digits, count in ((32, 24, 8), (64, 53, 22)):
        with mp.workprec(digits * (count + 2)):
            chunks = [int(2 / mp.pi * 2 ** (digits * (k + 1))) % 2**digits for k in range(count)]
        lines += [f"    {bits}: (", *(f"        {c / 2**digits!r}," for c in chunks), "    ),"]
    TARGET.write_text("\n".join([*lines, "}\n"]))


if __name__ == "__main__":
    main()
