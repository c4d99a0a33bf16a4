"""Sparse activations against a copy, sparse tril against SciPy's, and how both grow.

The matrices are float32 with int32 indices, and sorted unless a table says otherwise. Calls use one
thread, make a new result and include every check of the structure. Each result must first agree
with NumPy's or SciPy's.
"""

import argparse
import tracemalloc
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

import actkern as act
from benchmarks.timing import Call, print_header, print_row, time_interleaved

STORED = 2_000_000
PER_ROW = 20
FORMATS = ("csr", "coo")
ACTIVATIONS = {"relu": partial(np.maximum, 0), "sqrt": np.sqrt, "tanh": np.tanh}


def random_matrix(stored: int, format: str) -> Any:
    """Each row has PER_ROW entries on average, anywhere in it."""
    side, random = stored // PER_ROW, np.random.default_rng(0)
    cells = np.cumsum(random.integers(1, 2 * side * side // stored - 1, stored))
    coordinates = tuple(axis.astype(np.int32) for axis in np.divmod(cells, side))
    values = random.uniform(0.1, 4, stored).astype(np.float32)
    shape = (max(side, coordinates[0][-1] + 1), side)
    return scipy.sparse.coo_array((values, coordinates), shape).asformat(format)


def peak_bytes(call: Call) -> int:
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _print_row(label: str, *figures: float) -> None:
    print_row(label, *(f"{figure:.2f}" for figure in figures))


def activations(seconds: float) -> None:
    print_header(f"{STORED:,} values, ms", "actkern", "A.copy()", "over the copy")
    for format in FORMATS:
        A = random_matrix(STORED, format)
        for name, reference in ACTIVATIONS.items():
            call = partial(getattr(act, name), A)
            np.testing.assert_allclose(call().data, reference(A.data), 1e-6)
            ours, copy = time_interleaved({"ours": call, "copy": A.copy}, seconds=seconds).values()
            _print_row(f"{name} {format}", ours * 1e3, copy * 1e3, ours / copy)


def triangles(seconds: float) -> None:
    print_header(f"{STORED:,} values, ms", "actkern", "SciPy", "lead")
    for format in FORMATS:
        A = random_matrix(STORED, format)
        for name in ("tril", "triu"):
            # SciPy is at its best when it may answer in COO, whatever it was given.
            calls = {lib.__name__: partial(getattr(lib, name), A) for lib in (act, scipy.sparse)}
            got, expected = (call() for call in calls.values())
            assert not (got != expected).nnz
            ours, theirs = time_interleaved(calls, seconds=seconds).values()
            _print_row(f"{name} {format}", ours * 1e3, theirs * 1e3, theirs / ours)


def unsorted(seconds: float) -> None:
    """Against what a SciPy user would write. A product of matrices is unsorted within its rows."""

    def by_scipy(A: Any) -> Any:
        A = A.copy()
        A.sum_duplicates()
        np.maximum(A.data, 0, out=A.data)
        return A

    print_header(f"{STORED:,} unsorted values, ms", "actkern", "SciPy", "lead")
    csr, coo = (random_matrix(STORED, format) for format in FORMATS)
    random = np.random.default_rng(0)
    csr.indices = random.permutation(csr.shape[1]).astype(np.int32)[csr.indices]
    coo.coords = tuple(random.permutation(np.stack(coo.coords), axis=1).copy("C"))
    coo.has_canonical_format = False
    for A in (csr, coo):
        calls = {"ours": partial(act.relu, A), "theirs": partial(by_scipy, A)}
        got, expected = (call() for call in calls.values())
        assert np.array_equal(got.data, expected.data)
        ours, theirs = time_interleaved(calls, seconds=seconds).values()
        _print_row(f"relu {A.format}", ours * 1e3, theirs * 1e3, theirs / ours)


def growth(seconds: float, stored: int) -> None:
    print_header(f"{10 * stored:,} over {stored:,} values", "time", "peak memory")
    for format in FORMATS:
        matrices = {size: random_matrix(size, format) for size in (stored, 10 * stored)}
        functions = {"relu": act.relu, "tril": act.tril, "A.copy()": lambda A: A.copy()}
        for name, function in functions.items():
            calls = {str(size): partial(function, A) for size, A in matrices.items()}
            short, long = time_interleaved(calls, seconds=seconds).values()
            small, large = map(peak_bytes, calls.values())
            _print_row(f"{name} {format}", long / short, large / small)


def main() -> None:
    tables = {table.__name__: table for table in (activations, triangles, unsorted)}
    tables["growth"] = lambda seconds: growth(seconds, options.grow_from)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(tables), help=", ".join(tables))
    parser.add_argument("--seconds", type=float, default=0.5, help="for each row")
    parser.add_argument("--grow-from", type=int, default=STORED, help="stored values")
    options = parser.parse_args()
    if unknown := [name for name in options.tables if name not in tables]:
        parser.error(f"unknown table {', '.join(unknown)}; choose from {', '.join(tables)}")
    act.set_num_threads(1)
    for name in options.tables:
        tables[name](options.seconds)
        print()


if __name__ == "__main__":
    main()
