"""A sparse matrix times a dense one, and a dense product at a sparse matrix's cells."""

from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from .. import dtypes
from ..annotations import Array, Target
from ..arrays.device_array import DeviceArray, dense_strides, layout, view
from ..calls import checks, jobs, rows
from ..containers import memory
from ..kernels import products as programs
from ..lanes.control import CACHE_LINE
from ..lanes.row import Program
from ..lanes.values import INDEX
from ..targets.choice import chosen
from ..targets.cpu.threads import get_num_threads
from ..targets.job import Input, Job, Output, Stride, Values
from . import scans
from .entries import as_dense, distinct, finish, gather_plain
from .libraries import as_matrix, check_sparse
from .pattern import Need, Pattern

SHARE = 2048  # entries and rows that a thread takes at a time
GPU_SHARE = 32
# Where each thread must look at every entry:
WORTH_A_THREAD = 2**15  # entries of 32 columns
MOST_RANGES = 16


def matmul(A: Array, X: Array, out: Array | None = None, *, target: Target = None) -> Array:
    """``A @ X``, for a sparse matrix A and a dense vector or matrix X.

    >>> import scipy.sparse
    >>> matmul(scipy.sparse.csr_array([[0.0, 2.0], [1.0, 1.0]]).T, [1.0, 10.0])
    array([10., 12.])
    """
    name = "sparse.matmul"
    check_sparse(name, "A", A)
    pattern, values, _ = as_matrix(name, A, Need.RANGE)
    X, target = as_dense(name, "X", X), chosen(name, target)
    if len(X.shape) not in (1, 2) or X.shape[0] != pattern.shape[1]:
        raise ValueError(f"{name}: shapes {pattern.shape} and {tuple(X.shape)} have no product")

    def run(plain: Values) -> Any:
        values, x, out = plain
        result, shape = rows.float_type(name, {"A": values, "X": x}), (A.shape[0], *x.shape[1:])
        compute = dtypes.compute_type(result)
        if out is not None:
            checks.check_output(name, out, shape, result, may_be_wider=False)
        is_direct = out is not None and out.dtype == compute == result
        if is_direct:
            others = (values, x, *pattern.indices)
            is_direct = not any(np.may_share_memory(layout(out), layout(a)) for a in others)
        y = out if is_direct else _empty(x, shape, compute)
        _multiply(pattern, values, x, y, target)
        if out is None:
            return y if result == compute else jobs.cast(y, result, target)
        if not is_direct:
            jobs.copy(y, out, target=target)
        return out

    return memory.lend(name, run, (values, X, out), target)


def masked_matmul(X: Array, Y: Array, mask: Array, *, target: Target = None) -> Array:
    """``X @ Y`` at the stored cells of `mask` alone, in its class and format.

    >>> import scipy.sparse
    >>> masked_matmul([[1.0], [2.0]], [[3.0, 4.0]], scipy.sparse.eye_array(2).tocsr()).toarray()
    array([[3., 0.],
           [0., 8.]])
    """
    name = "sparse.masked_matmul"
    check_sparse(name, "mask", mask)
    entries = distinct(name, mask, as_matrix(name, mask, Need.COPY))
    X, Y, target = as_dense(name, "X", X), as_dense(name, "Y", Y), chosen(name, target)
    shapes, pattern = (tuple(X.shape), tuple(Y.shape)), entries.pattern
    if shapes != ((pattern.shape[0], *shapes[1][:1]), (*shapes[0][1:], pattern.shape[1])):
        raise ValueError(f"{name}: shapes {shapes} have no product of shape {pattern.shape}")

    def run(plain: Values) -> Any:
        x, y, stored, _ = plain
        result = rows.float_type(name, {"X": x, "Y": y})
        z = _empty(x, stored.shape, result)
        if z.size and x.shape[1]:
            _sample(pattern, _packed(x, target), _packed(view(y, np.transpose), target), z, target)
        else:
            jobs.copy(0, z)
        return z

    return finish(name, mask, entries, memory.lend(name, run, (X, Y, entries.values, None), target))


def _empty(model: Any, shape: tuple[int, ...], dtype: np.dtype) -> Any:
    if type(model) is DeviceArray:
        return model.device.empty(shape, dense_strides(shape, dtype.itemsize), dtype)
    if len(shape) == 1:  # SciPy would copy values that are a view
        return np.empty(shape, dtype)
    # A row that starts a cache line takes one fewer, here and in the next product.
    size = prod(shape) * dtype.itemsize
    block = np.empty(size + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, block, -block.ctypes.data % CACHE_LINE)


def _packed(x: Any, target: Target) -> Any:
    """With the elements along its last axis side by side."""
    if x.shape[-1] < 2 or x.strides[-1] == x.itemsize:
        return x
    jobs.copy(x, copy := _empty(x, x.shape, dtypes.native(x.dtype)), target=target)
    return copy


def _share(x: Any, target: Target) -> int:
    return GPU_SHARE if target == "cuda" or type(x) is DeviceArray else SHARE


def _multiply(pattern: Pattern, values: Any, x: Any, y: Any, target: Target) -> None:
    if not (values.size and y.size):
        jobs.copy(0, y)
        return
    if y.size == y.shape[0]:
        x, y = _packed(view(x, _as_vector), target), view(y, _as_vector)
        x, y = (view(each, lambda a: a[:, None]) for each in (x, y))
    values, x = _packed(values, target), _packed(x, target)
    if pattern.format != "csr" and _share(x, target) == GPU_SHARE:
        pattern, order = pattern.by_rows()
        values = gather_plain(values, (order,))
    if pattern.format == "csr":
        _by_rows(pattern, values, x, y, target)
    else:
        _by_entries(pattern, values, x, y)


def _sample(pattern: Pattern, x: Any, y: Any, z: Any, target: Target) -> None:
    (major, minor), share = pattern.indices, _share(x, target)
    edges, is_compressed = np.append(np.arange(0, z.size, share), z.size), pattern.format != "coo"
    starts, stops = edges[:-1], edges[1:]
    firsts = (
        major.searchsorted(starts.astype(major.dtype), "right") - 1 if is_compressed else starts
    )
    job = _job(programs.sampled, z.dtype, x.shape[1], share, target, is_compressed=is_compressed)
    dense = (y, x) if pattern.format == "csc" else (x, y)
    jobs.run(job, (*dense, z.size - 1, minor, major, minor, starts, stops, firsts, z))


def _as_vector(array: np.ndarray) -> np.ndarray:
    return array if array.ndim == 1 else array[:, 0]


def _by_rows(pattern: Pattern, values: Any, x: Any, y: Any, target: Target) -> None:
    """A long row is cut into runs, which any thread may take. Their sums are added in order."""
    (pointers, columns), longest, share = pattern.indices, programs.LONGEST, _share(x, target)
    edges = np.empty((len(columns) + len(pointers)) // share + 2, INDEX)
    count, has_long_rows = scans.shares_of_rows(pointers, share, longest, edges)
    width, matrix = y.shape[1], (len(columns) - 1, columns)
    job = _job(programs.by_rows, y.dtype, width, share, target, is_vector=width == 1)
    shares = edges[:count], edges[1 : count + 1]
    jobs.run(job, (x, y, *matrix, pointers, values, *shares, pointers[1:], y))
    if not has_long_rows:
        return
    long = np.flatnonzero(np.diff(pointers) > longest)
    owners = np.repeat(long, (pointers[long + 1] - pointers[long] - 1) // longest)
    runs, sums = np.arange(len(owners) + 1), _empty(x, (len(owners), width), y.dtype)
    starts = pointers[owners] + (runs[1:] - np.searchsorted(owners, owners)) * longest
    jobs.run(
        job, (x, sums, *matrix, starts, values, runs[:-1], runs[1:], pointers[owners + 1], sums)
    )
    job = _job(
        programs.scattered, y.dtype, width, 1, target, is_vector=width == 1, is_compressed=False
    )
    entries = len(owners) - 1, owners, runs, np.ones(len(runs), y.dtype)
    jobs.run(job, (sums, y, *entries, long, long + 1, long, y))


def _by_entries(pattern: Pattern, values: Any, x: Any, y: Any) -> None:
    """Each thread has a range of y's rows, so every sum is in the order of the entries."""
    is_compressed, width = pattern.format == "csc", y.shape[1]
    major, minor = pattern.indices[:: 1 if is_compressed else -1]
    threads = min(get_num_threads(), len(minor) * (width // 32) // WORTH_A_THREAD + 1, MOST_RANGES)
    edges = np.array([0, len(y)])
    if threads > 1:
        sample = np.sort(minor[:: len(minor) // 1021 + 1])
        edges = np.insert(edges, 1, sample[np.arange(1, threads) * len(sample) // threads])
    options = {"is_vector": width == 1, "is_compressed": is_compressed}
    job = _job(programs.scattered, y.dtype, width, WORTH_A_THREAD, None, **options)
    jobs.copy(0, y)
    jobs.run(job, (x, y, len(minor) - 1, minor, major, values, edges[:-1], edges[1:], edges[1:], y))


@lru_cache(maxsize=256)
def _job(
    function: Any, dtype: np.dtype, width: int, share: int, target: Target, **options: bool
) -> Job:
    """Its values are the inputs of `kernels.products`, less the strides, and then the output."""
    inputs: Any = (
        *(Input(i, dtype, (None, -1)) for i in range(2)),
        *(Stride(i, 0) for i in range(2)),
        Input(2, INDEX),
        *(Input(i, INDEX, (None,)) for i in (3, 4)),
        Input(5, dtype, (None,)),
        *(Input(i, INDEX, (-2,)) for i in (6, 7)),
        Input(8, INDEX, (None,) if function is programs.by_rows else (-2,)),
    )
    output = Output(dtype, (None,) if function is programs.sampled else (None, -1), 9)
    repeats = share * (1 + 64 // width)  # an entry has a cost of its own
    program, compute = Program(function, **options), dtypes.compute_type(dtype)
    return Job(program, compute, inputs, (output,), target, row=(-1,), tile=width, repeats=repeats)
