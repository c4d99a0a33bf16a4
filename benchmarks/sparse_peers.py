"""Sparse work as a SciPy or PyTorch user would write it, with care."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
import torch

from benchmarks.engines.case import Array

IN_CACHE = 2**16  # elements of the rows that are gathered at a time


def like(A: Any, values: Array) -> Any:
    return type(A)((values, A.indices, A.indptr), A.shape)


def mapped(function: Callable[[Array], Array], A: Any) -> Any:
    """Right for duplicates too, as SciPy's own methods are."""
    A = A.copy()
    A.sum_duplicates()
    A.data = function(A.data)
    return A


def masked_matmul(X: Array, Z: Array, mask: Any) -> Any:
    """``X @ Z.T`` at the cells of a CSR mask."""
    rows, values = np.repeat(np.arange(len(X)), np.diff(mask.indptr)), np.empty_like(mask.data)
    for start in range(0, mask.nnz, step := IN_CACHE // X.shape[1]):
        part = slice(start, start + step)
        np.einsum(
            "ij,ij->i", X.take(rows[part], 0), Z.take(mask.indices[part], 0), out=values[part]
        )
    return like(mask, values)


def by_row(ufunc: np.ufunc, A: Any, values: Array) -> Array:
    """Each entry's row, reduced."""
    lengths = np.diff(A.indptr)
    return ufunc.reduceat(values, A.indptr[:-1][lengths > 0]).repeat(lengths[lengths > 0])


def softmax(A: Any) -> Any:
    values = np.exp(A.data - by_row(np.maximum, A, A.data))
    values /= by_row(np.add, A, values)
    return like(A, values)


def softmax_bwd(dY: Any, Y: Any) -> Any:
    return like(Y, Y.data * (dY.data - by_row(np.add, Y, Y.data * dY.data)))


def attention(graph: Any, query: Array, key: Array, value: Array, dy: Array) -> list[Array]:
    scale = np.float32(query.shape[1] ** -0.5)
    weights = softmax(masked_matmul(query * scale, key, graph))
    d_scores = softmax_bwd(masked_matmul(dy, value, graph), weights)
    d_scores.data *= scale
    return [weights @ value, d_scores @ key, d_scores.T @ query, weights.T @ dy]


def as_tensor(A: Any, values: Any = None) -> torch.Tensor:
    parts = A.indptr, A.indices, A.data if values is None else values
    return torch.sparse_csr_tensor(*map(torch.as_tensor, parts), A.shape, check_invariants=False)


class Product(torch.autograd.Function):
    """``A @ X``, with the transpose of A made beforehand, in CSR."""

    @staticmethod
    def forward(context: Any, A: torch.Tensor, turned: torch.Tensor, X: torch.Tensor) -> Any:
        context.turned = turned
        return A @ X

    @staticmethod
    def backward(context: Any, dY: torch.Tensor) -> Any:
        return None, None, context.turned @ dY


def pytorch_attention(graph: Any) -> Callable[..., list[torch.Tensor]]:
    """All that depends on the graph alone is worked out beforehand, its transpose too."""
    mask, turned = as_tensor(graph), like(graph, np.arange(graph.nnz)).T.tocsr()
    order, offsets = torch.from_numpy(turned.data), torch.from_numpy(graph.indptr).long()
    rows = torch.repeat_interleave(offsets.diff())

    def by_row(values: torch.Tensor, how: str) -> torch.Tensor:
        return torch.segment_reduce(values, how, offsets=offsets, unsafe=True).index_select(0, rows)

    def layer(*arrays: Array) -> list[torch.Tensor]:
        query, key, value, dy = map(torch.from_numpy, arrays)
        scale = query.shape[1] ** -0.5
        scores = torch.sparse.sampled_addmm(mask, query, key.T, beta=0, alpha=scale).values()
        weights = scores.sub_(by_row(scores, "max")).exp_()
        weights /= by_row(weights, "sum")
        d_weights = torch.sparse.sampled_addmm(mask, dy, value.T, beta=0, alpha=scale).values()
        d_scores = weights * (d_weights - by_row(weights * d_weights, "sum"))
        return [
            as_tensor(graph, weights) @ value,
            as_tensor(graph, d_scores) @ key,
            as_tensor(turned, d_scores.index_select(0, order)) @ query,
            as_tensor(turned, weights.index_select(0, order)) @ dy,
        ]

    return layer


def pipeline(counts: Any, by_cell: Array, by_gene: Array) -> Any:
    """On the values, in place, as scikit-learn's and Scanpy's functions do."""
    A = counts.copy()
    A.data *= by_cell.ravel().repeat(np.diff(A.indptr))
    np.log1p(A.data, out=A.data)
    A.data *= by_gene.take(A.indices)
    np.minimum(A.data, 10, out=A.data)
    return A


def pipeline_by_operators(counts: Any, by_cell: Array, by_gene: Array) -> Any:
    by_rows, by_columns = (scipy.sparse.diags_array(each.ravel()) for each in (by_cell, by_gene))
    return ((by_rows @ counts).log1p() @ by_columns).minimum(10)
