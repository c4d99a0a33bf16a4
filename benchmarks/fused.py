"""Time `swiglu` and a fused ``gelu_erf(x + bias)`` on 2²⁴ float32 elements, on one thread.

Times are in milliseconds, and every engine writes into memory that it already holds. `np.add` on
the same operands stands for the cost of the memory traffic alone. The goal is to take at most 1.4
times as long as that, and less than numexpr and XLA.
"""

import argparse
import math
from collections.abc import Callable
from functools import partial

import jax
import numexpr
import numpy as np
from scipy import special

import actkern as act
from benchmarks.contest import contenders, xla_ways
from benchmarks.engines.case import Array, Way, page_aligned
from benchmarks.timing import print_header, print_row, time_interleaved

SHAPE = (4096, 4096)
MOST_OF_ADD = 1.4
PEERS = ("numexpr", "XLA")

# numexpr has no erf, so it gets the cheapest formula that is as close as the check asks: 7.1.25 of
# Abramowitz and Stegun is not, and the tanh form is far off. This is their 7.1.26.
_T = "(1 / (1 + p * abs(a + b)))"
_TAIL = f"{_T} * (c1 + {_T} * (c2 + {_T} * (c3 + {_T} * (c4 + {_T} * c5))))"
_GELU = f"where(a + b > 0, a + b, 0) - abs(a + b) * {_TAIL} * exp(-half * (a + b)**2)"
_CONSTANTS = {
    "half": 0.5,
    "p": 0.3275911 * math.sqrt(0.5),
    "c1": 0.254829592 / 2,
    "c2": -0.284496736 / 2,
    "c3": 1.421413741 / 2,
    "c4": -1.453152027 / 2,
    "c5": 1.061405429 / 2,
}


@act.fuse
def bias_gelu(x: Array, bias: Array) -> Array:
    return act.gelu_erf(x + bias)


def _xla_gelu(x: jax.Array, bias: jax.Array) -> jax.Array:
    return (x + bias) * (0.5 + 0.5 * jax.lax.erf((x + bias) * math.sqrt(0.5)))


def _exact_gelu(x: Array, bias: Array) -> Array:
    return (x + bias) * special.ndtr(x + bias)


# actkern's op, numexpr's expression, XLA's formula and the reference.
Problem = tuple[Callable[..., Array], str, Callable[..., jax.Array], Callable[..., Array]]
SWIGLU: Problem = (
    act.swiglu,
    "a * b / (1 + exp(-a))",
    lambda gate, up: jax.nn.silu(gate) * up,
    lambda gate, up: gate * special.expit(gate) * up,
)
GELU: Problem = (bias_gelu, _GELU, _xla_gelu, _exact_gelu)
PROBLEMS = {
    "swiglu": (SWIGLU, SHAPE),
    "gelu_erf(x + bias), a bias for each column": (GELU, SHAPE[1:]),
    "gelu_erf(x + bias), a bias for each element": (GELU, SHAPE),
}


def measure(problem: Problem, second_shape: tuple[int, ...], seconds: float) -> dict[str, float]:
    op, expression, formula, reference = problem
    random = np.random.default_rng(0)
    a, b = (page_aligned(random.standard_normal(s, np.float32)) for s in (SHAPE, second_shape))
    out = page_aligned(a)
    names = {"a": a, "b": b} | {name: np.float32(value) for name, value in _CONSTANTS.items()}
    engines = {
        "actkern": [Way("", partial(op, a, b, out=out))],
        "numexpr": [Way("", partial(numexpr.evaluate, expression, names, out=out))],
        "XLA": list(xla_ways(formula, [a, b], out)),
    }
    runs = {name: way.run for name, way in contenders(engines, reference(a, b), out).items()}
    return time_interleaved({"np.add": partial(np.add, a, b, out=out), **runs}, seconds=seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1, help="for each row")
    options = parser.parse_args()
    act.set_num_threads(1)
    numexpr.set_num_threads(1)

    columns = ("actkern", "np.add", *PEERS)
    print_header("ms", *columns, "actkern / np.add", "goal")
    for title, problem in PROBLEMS.items():
        times = measure(*problem, options.seconds)
        ratio = times["actkern"] / times["np.add"]
        is_met = ratio <= MOST_OF_ADD and all(times["actkern"] < times[peer] for peer in PEERS)
        cells = (f"{1e3 * times[column]:.1f}" for column in columns)
        print_row(title, *cells, f"{ratio:.2f}", "met" if is_met else "missed")


if __name__ == "__main__":
    main()
