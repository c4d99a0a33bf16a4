"""Look for speed cliffs: time each op on other layouts, values and parameters (float32).

Every figure is a ratio of times on one thread, so lower is better:

in place      over the first operand, against a separate output
stride 2      strided inputs, against the contiguous call plus 1.2 strided copies for each
+ out         the same with the output strided too
Fortran       every array in Fortran order, against C order
-inf, ...     x all of that value, or a random half of it, against ordinary values
wide          the slowest of N(0, s²), for s from 1 to 40, against s = 2
scalar        another value of the first parameter, against the usual one
chan last     that parameter for each of 64 channels, against the scalar: shape (4096, 64)
chan first    the same for shape (4, 64, 32, 32)
"""

import argparse
from collections.abc import Iterable
from functools import partial

import numpy as np

import actkern as act
from actkern.ops.activations import OPS
from benchmarks.engines.case import Array, Case, make_case, page_aligned
from benchmarks.regression.timing import Call, interleaved_times, print_header, print_row

Ratios = dict[str, float]

_COPY_ALLOWANCE = 1.2
_SPECIAL_VALUES = {"-inf": -np.inf, "-1e9": -1e9, "NaN": np.nan}
_OTHER_PARAMETERS = {"alpha": 0.3, "low": -0.5, "exponent": 1.3}
_CHANNELS = 64
COLUMNS = (
    *("in place", "stride 2", "+ out", "Fortran"),
    *(f"{share}{label}" for label in _SPECIAL_VALUES for share in ("", "half ")),
    *("wide", "scalar", "chan last", "chan first"),
)


def _call(case: Case, arrays: Iterable[Array], **parameters: float | Array) -> Call:
    """Bind the op to ``arrays``, which are its operands and then its output."""
    *operands, out = arrays
    return partial(OPS[case.name], *operands, out=out, **(case.parameters | parameters))


def _against(baseline: Call, calls: dict[str, Call], seconds: float) -> Ratios:
    times = interleaved_times({"baseline": baseline, **calls}, seconds=seconds)
    return {label: times[label] / times["baseline"] for label in calls}


def in_place(case: Case, seconds: float) -> Ratios:
    original, *others = case.operands
    first = page_aligned(original)

    def refill() -> None:
        # Both calls get this, so both start with the same values and the same cache contents.
        case.out[:] = original
        first[:] = original

    calls = {
        "in place": _call(case, [first, *others, first]),
        "out of place": _call(case, [first, *others, case.out]),
    }
    times = interleaved_times(calls, seconds=seconds, reset=refill)
    return {"in place": times["in place"] / times["out of place"]}


def strided(case: Case, seconds: float) -> Ratios:
    *operands, out = (page_aligned(a.repeat(2))[::2] for a in (*case.operands, case.out))

    def gather() -> None:
        for operand in operands:
            np.copyto(case.out, operand)

    calls: dict[str, Call] = {
        "contiguous": _call(case, [*case.operands, case.out]),
        "inputs": _call(case, [*operands, case.out]),
        "all": _call(case, [*operands, out]),
        "gather": gather,
        "scatter": partial(np.copyto, out, case.out),
    }
    times = interleaved_times(calls, seconds=seconds)
    allowed = times["contiguous"] + _COPY_ALLOWANCE * times["gather"]
    return {
        "stride 2": times["inputs"] / allowed,
        "+ out": times["all"] / (allowed + _COPY_ALLOWANCE * times["scatter"]),
    }


def fortran_order(case: Case, seconds: float) -> Ratios:
    matrices = [array.reshape(-1, _CHANNELS) for array in (*case.operands, case.out)]
    transposed = _call(case, [matrix.T for matrix in matrices])
    return _against(_call(case, matrices), {"Fortran": transposed}, seconds)


def special_values(case: Case, seconds: float) -> Ratios:
    *dy, x = case.operands
    half = np.random.default_rng(1).random(x.size) < 0.5
    inputs = {}
    for label, value in _SPECIAL_VALUES.items():
        inputs[label] = np.full_like(x, value)
        inputs[f"half {label}"] = np.where(half, value, x)
    calls = {label: _call(case, [*dy, page_aligned(a), case.out]) for label, a in inputs.items()}
    return _against(_call(case, [*dy, x, case.out]), calls, seconds)


def spreads(case: Case, seconds: float) -> Ratios:
    cases = {str(s): make_case(case.name, spread=s) for s in (1, 4, 10, 20, 40)}
    calls = {label: _call(case, [*each.operands, case.out]) for label, each in cases.items()}
    return {"wide": max(_against(_call(case, [*case.operands, case.out]), calls, seconds).values())}


def other_parameters(case: Case, seconds: float) -> Ratios:
    if not case.parameters:
        return {}
    name = next(iter(case.parameters))
    scalar = _OTHER_PARAMETERS[name]
    channels = scalar * np.linspace(0.9, 1.1, _CHANNELS, dtype=np.float32)

    def shaped(shape: tuple[int, ...], value: float | Array) -> Call:
        return _call(case, [a.reshape(shape) for a in (*case.operands, case.out)], **{name: value})

    calls = {
        "usual": shaped((-1,), case.parameters[name]),
        "scalar": shaped((-1,), scalar),
        "last": shaped((-1, _CHANNELS), channels),
        "first": shaped((-1, _CHANNELS, 32, 32), channels.reshape(-1, 1, 1)),
    }
    times = interleaved_times(calls, seconds=seconds)
    return {
        "scalar": times["scalar"] / times["usual"],
        "chan last": times["last"] / times["scalar"],
        "chan first": times["first"] / times["scalar"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("ops", nargs="*", default=list(OPS), help="default: every op")
    parser.add_argument("--seconds", type=float, default=0.15, help="for each comparison")
    options = parser.parse_args()
    if unknown := [name for name in options.ops if name not in OPS]:
        parser.error(f"unknown op {', '.join(unknown)}; choose from {', '.join(OPS)}")

    act.set_num_threads(1)
    print_header("op", *COLUMNS)
    results: dict[str, Ratios] = {}
    for name in options.ops:
        case = make_case(name)
        ratios = results[name] = {}
        for measure in (
            in_place,
            strided,
            fortran_order,
            special_values,
            spreads,
            other_parameters,
        ):
            ratios |= measure(case, options.seconds)
        print_row(name, *(ratios.get(column, "") for column in COLUMNS))

    print("\nThe worst of each column:\n")
    for column in COLUMNS:
        if entries := [(row[column], name) for name, row in results.items() if column in row]:
            ratio, name = max(entries)
            print(f"- {column}: {ratio:.2f} ({name})")


if __name__ == "__main__":
    main()
