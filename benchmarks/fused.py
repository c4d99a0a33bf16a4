"""Time fused formulas beside NumPy, numexpr, Numba, XLA and `torch.compile`, on one thread.

The first table has the formulas of `benchmarks.formulas`, on a million elements. Each engine is
shown at the fastest of its ways, all of which must first agree with NumPy. All but NumPy may write
into memory that they already hold. The goal is a geometric mean of 8 times NumPy and twice the
fastest other engine, with nothing below 0.9 times.

The second has `swiglu` and ``gelu_erf(x + bias)`` on 2²⁴ float32 elements. `np.add` on the same
operands stands for the cost of the memory traffic alone. The goal is to take at most 1.4 times as
long as that, and less than numexpr and XLA.
"""

import argparse
import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import product
from statistics import geometric_mean
from types import FunctionType, SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numexpr
import numpy as np
import torch
from scipy import special

import actkern as act
from benchmarks.contest import XLA_OPTIONS, Run, Ways, contenders, fastest, flat, xla_ways
from benchmarks.engines.case import Array, Way, page_aligned
from benchmarks.formulas import PROBLEMS, Function, Problem
from benchmarks.regression.timing import interleaved_times, print_header, print_row

TOLERANCES = {"float32": 2e-4, "float64": 1e-10}


class Trial(NamedTuple):
    problem: Problem
    dtype: np.dtype
    arguments: list[Any]
    expected: list[Array]  # NumPy's results, computed in float64

    @classmethod
    def of(cls, problem: Problem, dtype: np.dtype) -> "Trial":
        arguments = _cast(problem.draw(np.random.default_rng(0)), dtype)
        wide = _cast(arguments, np.dtype(np.float64))
        if not problem.argnums:
            return cls(problem, dtype, arguments, flat(problem.formula(*wide)))
        _, *gradients = problem.by_hand(*wide)
        return cls(problem, dtype, arguments, [problem.formula(*wide), *gradients])

    def operands(self) -> tuple[list[Array], list[Array], list[Any]]:
        """One way's arrays to fill, its array arguments, and the scalar ones that follow those."""
        count = self.problem.updates
        arrays = [each for each in self.arguments if isinstance(each, np.ndarray)]
        out = [*map(page_aligned, arrays[:count])] or [
            page_aligned(np.full(np.shape(each), np.nan, self.dtype)) for each in self.expected
        ]
        return out, out[:count] + arrays[count:], self.arguments[len(arrays) :]

    def agrees(self, results: Any) -> bool:
        tolerance = TOLERANCES[self.dtype.name]
        return all(
            (got.dtype, got.shape) == (self.dtype, np.shape(want))
            and np.allclose(got, want, tolerance, tolerance * abs(want).mean())
            for got, want in zip(map(np.asarray, flat(results)), self.expected, strict=True)
        )


def _cast(arguments: Iterable[Any], dtype: np.dtype) -> list[Any]:
    return [
        page_aligned(x.astype(dtype)) if isinstance(x, np.ndarray) and x.dtype.kind == "f" else x
        for x in arguments
    ]


def actkern_ways(trial: Trial) -> Ways:
    problem, (out, arrays, scalars) = trial.problem, trial.operands()
    fused = act.fuse(problem.formula)
    if problem.argnums:
        yield "", partial(act.value_and_grad(fused, problem.argnums), *arrays, *scalars)
    else:
        yield "", partial(fused, *arrays, *scalars, out=tuple(out) if len(out) > 1 else out[0])


def numpy_ways(trial: Trial) -> Ways:
    _, arrays, scalars = trial.operands()
    yield "", partial(trial.problem.by_hand or trial.problem.formula, *arrays, *scalars)


def rewritten_ways(version: str, trial: Trial) -> Ways:
    function, (out, arrays, scalars) = getattr(trial.problem, version), trial.operands()
    arguments = [*out, *arrays[trial.problem.updates :], *map(trial.dtype.type, scalars)]

    def run() -> list[Array]:
        function(*arguments)
        return out

    yield "", run


def _ported(problem: Problem, value_and_grad: Function, **modules: Any) -> dict[str, Function]:
    """The problem's code on another library's `modules`. A gradient is had in two ways."""

    def port(function: Any) -> Function:
        return FunctionType(function.__code__, function.__globals__ | modules)

    if not problem.argnums:
        return {"as written": port(problem.formula)}
    derived = value_and_grad(port(problem.formula), problem.argnums)
    return {"derived": derived, "by hand": port(problem.by_hand)}


# JAX's own `ndtr` computes `erfc` as well, for a tail that the check does not ask for.
_JAX_SPECIAL = SimpleNamespace(
    logsumexp=jax.nn.logsumexp, ndtr=lambda x: 0.5 + 0.5 * jax.lax.erf(x * math.sqrt(0.5))
)


def jax_ways(trial: Trial) -> Ways:
    """Scalars are compiled in, and each call's results are donated to the next."""

    def way(function: Function, options: dict[str, Any]) -> Run:
        out, arrays, scalars = trial.operands()
        count = trial.problem.updates
        held = [*map(jnp.array, out)]
        rest = [jax.device_put(each, may_alias=True) for each in arrays[count:]]

        @partial(jax.jit, donate_argnums=0, keep_unused=True, compiler_options=options)
        def program(held: list[jax.Array], rest: list[jax.Array]) -> list[jax.Array]:
            return flat(function(*held[:count], *rest, *scalars))

        def run() -> list[jax.Array]:
            held[:] = jax.block_until_ready(program(held, rest))
            return held

        return run

    ported = _ported(trial.problem, jax.value_and_grad, np=jnp, special=_JAX_SPECIAL)
    for (label, function), (tuning, options) in product(ported.items(), XLA_OPTIONS.items()):
        yield f"{label}, {tuning}", way(function, options)


# PyTorch under NumPy's names, where it spells or means something else.
_TORCH = SimpleNamespace(
    **{name: getattr(torch, name) for name in dir(np) if name in vars(torch)}
    | {
        "logaddexp": lambda number, x: torch.logaddexp(x.new_full((), number), x),
        "maximum": torch.clamp_min,
        "std": lambda x, axis: torch.std(x, axis, correction=0),
    }
)


def torch_ways(trial: Trial) -> Ways:
    """Scalars are compiled in. Inductor turns a `copy_` into the kernel's own store."""

    def value_and_grad(function: Function, argnums: tuple[int, ...]) -> Function:
        both = torch.func.grad_and_value(function, argnums)
        return lambda *arguments: both(*arguments)[::-1]

    def way(function: Function, fills: bool) -> Run:
        out, arrays, scalars = trial.operands()
        tensors = {id(each): torch.from_numpy(each) for each in (*out, *arrays)}
        held, given = ([tensors[id(each)] for each in group] for group in (out, arrays))

        def program() -> list[torch.Tensor]:
            results = flat(function(*given, *scalars))
            return [a.copy_(b) for a, b in zip(held, results, strict=True)] if fills else results

        options = {"cpp.enable_floating_point_contract_flag": "fast"}
        return torch.compile(program, fullgraph=True, dynamic=False, options=options)

    torch.compiler.reset()  # or it would count every way as a recompilation, and give up
    ported = _ported(trial.problem, value_and_grad, np=_TORCH, special=torch.special)
    for label, function in ported.items():
        yield f"{label}, filling", way(function, True)
        if not trial.problem.updates:
            yield f"{label}, allocating", way(function, False)


ENGINES: dict[str, Callable[[Trial], Ways]] = {
    "actkern": actkern_ways,
    "NumPy": numpy_ways,
    "numexpr": partial(rewritten_ways, "with_numexpr"),
    "Numba": partial(rewritten_ways, "with_numba"),
    "XLA": jax_ways,
    "torch.compile": torch_ways,
}


def print_formulas(titles: Sequence[str], options: argparse.Namespace) -> None:
    engines = ["actkern", "NumPy", *options.peers]
    print_header("ms", "type", *engines, "× NumPy", "× fastest other")
    speedups = []
    for title, dtype in product(titles, options.dtypes):
        trial = Trial.of(PROBLEMS[title], np.dtype(dtype))
        runs = {each: fastest(each, dict(ENGINES[each](trial)), trial.agrees) for each in engines}
        times = interleaved_times(runs, seconds=options.seconds)
        ours, numpy, *others = (1e3 * times[engine] for engine in engines)
        speedups.append((numpy / ours, min([numpy, *others]) / ours))
        print_row(title, dtype, ours, numpy, *others, *speedups[-1])
    for title, summary in (("geometric mean", geometric_mean), ("least", min)):
        print_row(title, "", *[""] * len(engines), *map(summary, zip(*speedups, strict=True)))


SHAPE = (4096, 4096)
MOST_OF_ADD = 1.4
ACTIVATION_PEERS = ("numexpr", "XLA")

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
    return (x + bias) * _JAX_SPECIAL.ndtr(x + bias)


def _exact_gelu(x: Array, bias: Array) -> Array:
    return (x + bias) * special.ndtr(x + bias)


# actkern's op, numexpr's expression, XLA's formula and the reference.
Gated = tuple[Callable[..., Array], str, Callable[..., jax.Array], Callable[..., Array]]
SWIGLU: Gated = (
    act.swiglu,
    "a * b / (1 + exp(-a))",
    lambda gate, up: jax.nn.silu(gate) * up,
    lambda gate, up: gate * special.expit(gate) * up,
)
GELU: Gated = (bias_gelu, _GELU, _xla_gelu, _exact_gelu)
ACTIVATIONS = {
    "swiglu": (SWIGLU, SHAPE),
    "gelu_erf(x + bias), a bias for each column": (GELU, SHAPE[1:]),
    "gelu_erf(x + bias), a bias for each element": (GELU, SHAPE),
}


def measure_activation(
    problem: Gated, second_shape: tuple[int, ...], seconds: float
) -> dict[str, float]:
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
    return interleaved_times({"np.add": partial(np.add, a, b, out=out), **runs}, seconds=seconds)


def print_activations(titles: Sequence[str], seconds: float) -> None:
    columns = ("actkern", "np.add", *ACTIVATION_PEERS)
    print_header("ms", *columns, "actkern / np.add", "goal")
    for title in titles:
        times = measure_activation(*ACTIVATIONS[title], seconds)
        ratio = times["actkern"] / times["np.add"]
        is_fastest = all(times["actkern"] < times[peer] for peer in ACTIVATION_PEERS)
        is_met = ratio <= MOST_OF_ADD and is_fastest
        cells = (f"{1e3 * times[column]:.1f}" for column in columns)
        print_row(title, *cells, f"{ratio:.2f}", "met" if is_met else "missed")


def main() -> None:
    peers = list(ENGINES)[2:]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only the rows whose titles hold one of these")
    parser.add_argument("--dtypes", nargs="+", choices=TOLERANCES, default=list(TOLERANCES))
    parser.add_argument("--peers", nargs="*", choices=peers, default=peers, help="beside NumPy")
    parser.add_argument("--seconds", type=float, default=1, help="for each row")
    options = parser.parse_args()
    for library in (act, numexpr, torch):
        library.set_num_threads(1)

    def chosen(titles: Iterable[str]) -> list[str]:
        names = [name.lower() for name in options.names or [""]]
        return [title for title in titles if any(name in title.lower() for name in names)]

    if not chosen([*PROBLEMS, *ACTIVATIONS]):
        parser.error(f"no such row; there are: {'; '.join([*PROBLEMS, *ACTIVATIONS])}")
    if titles := chosen(PROBLEMS):
        print_formulas(titles, options)
    if titles := chosen(ACTIVATIONS):
        print_activations(titles, options.seconds)


if __name__ == "__main__":
    main()
