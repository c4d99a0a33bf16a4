"""Sparse products, layers and activations beside SciPy and PyTorch, and how they grow.

The matrices are float32 with int32 indices. Calls use one thread, make a new result and include
every check of the structure. The results must first agree. Times are in milliseconds.
"""

import argparse
import tracemalloc
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from statistics import geometric_mean
from typing import Any

import numpy as np
import scipy.sparse
import torch

import actkern as act
from actkern.sparse import masked_matmul, matmul
from benchmarks import sparse_peers as peers
from benchmarks.contest import flat
from benchmarks.engines.case import Array
from benchmarks.regression.timing import Call, interleaved_times, print_header, print_row
from examples.sparse_graph import attend

EDGES, PER_ROW, WIDTHS = 1_000_000, 20, (16, 64, 128)
random = np.random.default_rng(0)
normal = partial(random.standard_normal, dtype=np.float32)


def graph(edges: int = EDGES, side: int | None = None) -> Any:
    """In CSR, with a skewed degree: the k-th busiest node has a share of about k**-0.6."""
    side = side or edges // PER_ROW
    ranks = (side * random.random((2, edges)) ** 2.5).astype(np.int32)
    cells = tuple(random.permutation(side).astype(np.int32)[ranks])
    return scipy.sparse.csr_array((random.uniform(0.1, 4, edges), cells), (side, side), np.float32)


def _values(result: Any) -> Any:
    if scipy.sparse.issparse(result):
        return result.tocsr().sorted_indices().data
    is_sparse = torch.is_tensor(result) and result.layout != torch.strided
    return result.values() if is_sparse else result


def compare(
    title: str,
    seconds: float,
    ours: Call,
    rivals: Mapping[str, Call | None],
    per_second: float = 1e3,
) -> float:
    """Prints a row, and gives the lead over the fastest rival."""
    calls = {"ours": ours} | {name: call for name, call in rivals.items() if call}
    for call in calls.values():
        for got, expected in zip(flat(ours()), flat(call()), strict=True):
            np.testing.assert_allclose(_values(got), _values(expected), 1e-3, 1e-2)
    times = interleaved_times(calls, seconds=seconds)
    lead = min(times[name] for name in calls if name != "ours") / times["ours"]
    print_row(
        title, *(per_second * times[n] if n in times else "" for n in ("ours", *rivals)), lead
    )
    return lead


def products(seconds: float) -> None:
    A, leads = graph(), []
    tensor, side = peers.as_tensor(A), A.shape[0]
    print_header(f"{A.nnz:,} entries", "actkern", "SciPy", "PyTorch", "lead")

    def row(title: str, ours: Call, by_scipy: Call, by_pytorch: Call) -> float:
        return compare(title, seconds, ours, {"SciPy": by_scipy, "PyTorch": by_pytorch})

    def product(title: str, A: Any, tensor: Any, X: Array) -> float:
        return row(title, lambda: matmul(A, X), lambda: A @ X, lambda: tensor @ torch.as_tensor(X))

    for width in WIDTHS:
        X, Z = normal((2, side, width))
        sampled = partial(
            torch.sparse.sampled_addmm, tensor, *map(torch.as_tensor, (X, Z.T)), beta=0
        )
        ours, by_scipy = partial(masked_matmul, X, Z.T, A), partial(peers.masked_matmul, X, Z, A)
        leads.append(product(f"`matmul`, width {width}", A, tensor, X))
        leads.append(row(f"`masked_matmul`, width {width}", ours, by_scipy, sampled))
    print_row("geometric mean of those", "", "", "", geometric_mean(leads))
    for width in WIDTHS:
        product(f"`matmul` of `A.T`, width {width}", A.T, tensor.t(), normal((side, width)))
    product("`matmul` of a vector", A, tensor, normal(side))


@act.fuse
def pipeline(counts: Any, by_cell: Array, by_gene: Array) -> Any:
    return np.minimum(np.log1p(counts * by_cell) * by_gene, 10)


def layers(seconds: float) -> None:
    def layer(A: torch.Tensor, *arrays: Array) -> list[torch.Tensor]:
        *learned, dy = map(torch.from_numpy, arrays)
        y = attend(A, *[matrix.requires_grad_() for matrix in learned])
        return [y.detach(), *torch.autograd.grad(y, learned, dy)]

    A = graph()
    print_header("forward and backward", "actkern", "SciPy", "PyTorch", "lead")
    for width in WIDTHS:
        arrays = normal((4, A.shape[0], width))
        forms = {"SciPy": partial(peers.attention, A), "PyTorch": peers.pytorch_attention(A)}
        rivals = {name: partial(form, *arrays) for name, form in forms.items()}
        ours = partial(layer, peers.as_tensor(A), *arrays)
        compare(f"attention, width {width}", 2 * seconds, ours, rivals)

    counts = scipy.sparse.random_array((5000, 20_000), density=0.05, format="csr", rng=random)
    counts = peers.like(counts, np.float32(np.ceil(1 / (counts.data + 0.02))))
    arguments = counts, 1e4 / counts.sum(axis=1)[:, None], 1 + abs(normal(counts.shape[1]))
    forms = {"on `A.data`": peers.pipeline, "by operators": peers.pipeline_by_operators}
    print_header(f"{counts.nnz:,} counts", "actkern", *(f"SciPy, {n}" for n in forms), "lead")
    rivals = {name: partial(form, *arguments) for name, form in forms.items()}
    compare("single-cell pipeline", seconds, partial(pipeline, *arguments), rivals)


def network(seconds: float) -> None:
    """Two layers of graph convolution, of one width, from the features to both gradients."""

    def step(product: Callable[..., Any], X: Any, dy: Any, *weights: Any) -> list[torch.Tensor]:
        y = product(torch.relu(product(X @ weights[0])) @ weights[1])
        return [y.detach(), *torch.autograd.grad(y, weights, dy)]

    A = graph()
    A.data /= peers.by_row(np.add, A, A.data)
    csr = peers.as_tensor(A)
    forms = {
        "`torch.sparse.mm`, CSR": partial(torch.sparse.mm, csr),
        "COO": partial(torch.sparse.mm, csr.to_sparse_coo()),
    }
    by_hand = partial(peers.Product.apply, csr, peers.as_tensor(A.T.tocsr()))
    for title, products in (("by autograd", forms), ("by hand", {"PyTorch": by_hand})):
        print_header(f"two layers, the peer's backward {title}", "actkern", *products, "lead")
        for width in WIDTHS:
            X, dy = torch.from_numpy(normal((2, A.shape[0], width)))
            weights = [
                torch.from_numpy(W / width).requires_grad_() for W in normal((2, width, width))
            ]
            arguments = X, dy / 100, *weights
            rivals = {name: partial(step, form, *arguments) for name, form in products.items()}
            ours = partial(step, partial(matmul, csr), *arguments)
            compare(f"width {width}", seconds, ours, rivals)


def activations(seconds: float, edges: int = EDGES) -> None:
    def tanh_bwd(dY: Any, A: Any) -> Any:
        return peers.mapped(lambda x: dY.data * (1 - np.tanh(x) ** 2), A)

    A = graph(edges)
    dY, Y, coo = peers.like(A, normal(A.nnz)), peers.softmax(A), A.tocoo()
    unsorted = scipy.sparse.eye_array(A.shape[0], dtype=np.float32, format="csr") @ A
    order, csc = random.permutation(A.nnz), A.tocsc()
    shuffled = type(coo)((coo.data[order], (coo.row[order], coo.col[order])), A.shape)
    cases: dict[str, tuple[Callable[..., Any], ...]] = {
        "`relu`, CSR": (act.relu, partial(peers.mapped, partial(np.maximum, 0)), A),
        "`sqrt`, COO": (act.sqrt, type(coo).sqrt, coo),
        "`log1p`, CSR": (act.log1p, type(A).log1p, A),
        "`log1p`, unsorted CSR": (act.log1p, lambda A: A.copy().log1p(), unsorted),
        "`log1p`, unsorted COO": (act.log1p, lambda A: A.copy().log1p(), shuffled),
        "`tanh_bwd`, CSR": (act.tanh_bwd, tanh_bwd, dY, A),
        "`sparse.softmax`, CSR": (act.sparse.softmax, peers.softmax, A),
        "`sparse.softmax`, CSC": (
            act.sparse.softmax,
            lambda A: peers.softmax(A.tocsr()).tocsc(),
            csc,
        ),
        "`sparse.softmax_bwd`, CSR": (act.sparse.softmax_bwd, peers.softmax_bwd, dY, Y),
        "`tril`, CSR": (act.tril, scipy.sparse.tril, A),
    }
    print_header(f"{A.nnz:,} entries", "actkern", "SciPy", "lead")
    for title, (ours, theirs, *arguments) in cases.items():
        compare(title, seconds, partial(ours, *arguments), {"": partial(theirs, *arguments)})


def small_calls(seconds: float) -> None:
    """On so few entries, a call's Python is most of its time."""
    A = scipy.sparse.random_array((1000, 1000), density=0.008, dtype=np.float32, rng=random)
    csr, x = A.tocsr(), normal(1000)
    tensor = peers.as_tensor(csr)
    cases: dict[str, tuple[Callable[..., Any], ...]] = {
        "`tanh`, SciPy's CSR": (act.tanh, type(csr).tanh, csr),
        "`sqrt`, SciPy's CSR": (act.sqrt, type(csr).sqrt, csr),
        "`tanh`, PyTorch's CSR": (act.tanh, torch.tanh, tensor),
        "`relu`, PyTorch's CSR": (act.relu, torch.relu, tensor),
        "`tanh`, PyTorch's COO": (act.tanh, torch.tanh, tensor.to_sparse_coo()),
        "`relu`, PyTorch's COO": (act.relu, torch.relu, tensor.to_sparse_coo()),
        "`matmul` of a vector, SciPy's CSR": (matmul, type(csr).__matmul__, csr, x),
    }
    print_header(f"{A.nnz:,} entries, in microseconds", "actkern", "that library", "lead")
    for title, (ours, theirs, *arguments) in cases.items():
        rivals = {"": partial(theirs, *arguments)}
        compare(title, seconds, partial(ours, *arguments), rivals, per_second=1e6)


def peak_bytes(call: Call) -> int:
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def scaling(seconds: float) -> None:
    def on(threads: int, call: Call) -> None:
        act.set_num_threads(threads)
        call()

    sizes = [
        (A := graph(edges, EDGES // PER_ROW), normal((A.shape[0], 64)))
        for edges in (EDGES, 10 * EDGES)
    ]
    functions = {
        "`matmul`, width 64": matmul,
        "`matmul` of `A.T`": lambda A, X: matmul(A.T, X),
        "`masked_matmul`": lambda A, X: masked_matmul(X, X.T, A),
        "`log1p`": lambda A, X: act.log1p(A),
    }
    more = sizes[1][0].nnz / sizes[0][0].nnz
    print_header("", "two threads' lead", f"time, at {more:.1f} times the entries", "memory")
    for title, function in functions.items():
        small, large = (partial(function, *size) for size in sizes)
        calls = {
            "2": partial(on, 2, small),
            "1": partial(on, 1, small),
            "10": partial(on, 1, large),
        }
        two, one, ten = interleaved_times(calls, seconds=seconds).values()
        act.set_num_threads(1)
        print_row(title, one / two, ten / one, peak_bytes(large) / peak_bytes(small))


def main() -> None:
    functions = products, layers, network, activations, small_calls, scaling
    tables = {table.__name__: table for table in functions}
    tables["small"] = partial(activations, edges=EDGES // 10)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(tables), help=", ".join(tables))
    parser.add_argument("--seconds", type=float, default=0.5, help="for each row")
    options = parser.parse_args()
    if unknown := [name for name in options.tables if name not in tables]:
        parser.error(f"unknown table {', '.join(unknown)}; choose from {', '.join(tables)}")
    warnings.filterwarnings("ignore", "Sparse CS. tensor support is in beta")
    act.set_num_threads(1)
    torch.set_num_threads(1)
    for name in options.tables:
        tables[name](options.seconds)


if __name__ == "__main__":
    main()
