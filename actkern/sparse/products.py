"""A sparse matrix times a dense one, and a dense product at a sparse matrix's cells."""

from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from .. import dtypes
from ..annotations import Array, Target
from ..arrays.device_array import DeviceArray, layout, view
from ..arrays.tensors import is_tensor, needs_grad
from ..calls import checks, jobs, plans, rows
from ..containers import memory
from ..kernels import products as programs
from ..lanes.control import CACHE_LINE
from ..lanes.row import Program
from ..lanes.values import INDEX
from ..targets.choice import chosen
from ..targets.cpu.threads import get_num_threads
from ..targets.job import Axes, Index, Input, Job, Output, Plan, Source, Stride, Values
from . import scans, vectors
from .entries import as_dense, distinct, finish, gather_plain
from .libraries import as_matrix, check_sparse
from .pattern import Need, Pattern, once

SHARE = 2048  # entries and rows that a thread takes at a time
GPU_SHARE = 32
RUN = 4096  # the most entries of a row that the CPU adds up in one go
# Where each thread must look at every entry:
WORTH_A_THREAD = 2**15  # entries of 32 columns
MOST_RANGES = 16
# How the operands lie. A program picks its own index along an axis of None.
DENSE, INDEXED, PER_SHARE = (None, -1), (None,), (-2,)


def matmul(A: Array, X: Array, out: Array | None = None, *, target: Target = None) -> Array:
    """``A @ X``, for a sparse matrix A and a dense vector or matrix X.

    >>> import scipy.sparse
    >>> matmul(scipy.sparse.csr_array([[0.0, 2.0], [1.0, 1.0]]).T, [1.0, 10.0])
    array([10., 12.])
    """
    name = "sparse.matmul"
    check_sparse(name, "A", A)
    if needs_grad(A) or needs_grad(X):
        from . import autograd  # here, since it imports PyTorch

        return autograd.follow(name, autograd.Matmul, A, X, target, out=out)
    return product(A, X, out, target)


def product(A: Any, X: Any, out: Any, target: Target, is_transposed: bool = False) -> Any:
    """Does `matmul`, of A or of its transpose, where autograd does not follow."""
    name = "sparse.matmul"
    target = chosen(name, target)
    need = Need.RANGE if is_transposed or target == "cpu" else Need.GUARDED
    pattern, values, _ = as_matrix(name, A, need)
    pattern, X = pattern.transposed() if is_transposed else pattern, as_dense(name, "X", X)
    if len(X.shape) not in (1, 2) or X.shape[0] != pattern.shape[1]:
        raise ValueError(f"{name}: shapes {pattern.shape} and {tuple(X.shape)} have no product")

    def run(plain: Values) -> Any:
        values, x, out = plain
        own = pattern.beside(x)
        result = plans.planned(_plan_type, name, (values, x))(plain)
        shape = (pattern.shape[0], *x.shape[1:])
        compute = dtypes.compute_type(result)
        if out is not None:
            checks.check_output(name, out, shape, result, may_be_wider=False)
        is_direct = out is not None and out.dtype == compute == result
        if is_direct:
            others = (values, x, *own.indices)
            is_direct = not any(np.may_share_memory(layout(out), layout(a)) for a in others)
        y = out if is_direct else _empty(x, shape, compute)
        _multiply(own, values, x, y, target)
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
    if is_tensor(mask) and any(map(needs_grad, (X, Y, mask))):
        from . import autograd  # here, since it imports PyTorch

        return autograd.follow(name, autograd.MaskedMatmul, X, Y, mask, target)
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
            x, y = _packed(x, target), _packed(view(y, np.transpose), target)
            _sample(pattern.beside(x), x, y, z, target)
        else:
            jobs.copy(0, z)
        return z

    return finish(name, mask, entries, memory.lend(name, run, (X, Y, entries.values, None), target))


def _plan_type(name: str, operands: Values) -> Plan:
    values, x = operands
    result = rows.float_type(name, {"A": values, "X": x})
    return lambda _: result


def _empty(model: Any, shape: tuple[int, ...], dtype: np.dtype) -> Any:
    if type(model) is DeviceArray:
        return vectors.empty(model, *shape, dtype=dtype)
    if len(shape) == 1:  # SciPy would copy values that are a view
        return np.empty(shape, dtype)
    # A row that starts a cache line takes one fewer, here and in the next product.
    size = prod(shape) * dtype.itemsize
    block = np.empty(size + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, block, -block.ctypes.data % CACHE_LINE)


def _packed(x: Any, target: Target) -> Any:
    """Gives `x`, or a copy of it, with the elements along its last axis side by side."""
    if x.shape[-1] < 2 or x.strides[-1] == x.itemsize:
        return x
    copy = _empty(x, x.shape, dtypes.native(x.dtype))
    jobs.copy(x, copy, target=target)
    return copy


def _as_column(vector: np.ndarray) -> np.ndarray:
    return vector.reshape(-1, 1)


def _share(x: Any, target: Target) -> int:
    return GPU_SHARE if target == "cuda" or type(x) is DeviceArray else SHARE


def _multiply(pattern: Pattern, values: Any, x: Any, y: Any, target: Target) -> None:
    if not (values.size and y.size):
        jobs.copy(0, y)
        return
    if y.size == y.shape[0]:
        x = _packed(view(x, lambda a: a.reshape(-1)), target)
        x, y = view(x, _as_column), view(y, _as_column)
    values, x = _packed(values, target), _packed(x, target)
    if pattern.format != "csr" and _share(x, target) == GPU_SHARE:
        pattern, order = pattern.by_rows()
        values = values if order is None else gather_plain(values, (order,))
    if pattern.format == "csr":
        _by_rows(pattern, values, x, y, target)
    else:
        _by_entries(pattern, values, x, y)


def _sample(pattern: Pattern, x: Any, y: Any, z: Any, target: Target) -> None:
    share = _share(x, target)
    if type(x) is DeviceArray:  # no team then has to step through a run of empty rows
        (major, minor), is_compressed = pattern.coordinates(), False
        edges = _shares_of_entries(pattern, share)
    else:
        (major, minor), is_compressed = pattern.indices, pattern.format != "coo"
        edges = np.minimum(np.arange(0, z.size + share, share), z.size)
        x, y = (y, x) if pattern.format == "csc" else (x, y)
    first, stop = vectors.spans(edges)
    operands = {"x": x, "y": y, "major": major, "minor": minor, "last": z.size - 1}
    operands |= {"first": first, "stop": stop}
    if is_compressed:
        operands["first_major"] = major.searchsorted(first.astype(major.dtype), "right") - 1
    _run(programs.sampled, operands, z, share, target, is_compressed=is_compressed)


def _by_rows(pattern: Pattern, values: Any, x: Any, y: Any, target: Target) -> None:
    """A long row is cut into runs, which any thread may take. Their sums are added in order."""
    (pointers, columns), share = pattern.indices, _share(x, target)
    operands = {"x": x, "values": values, "major": pointers, "minor": columns}
    operands |= {"last": pattern.count - 1}
    if share == GPU_SHARE:  # a team for each row, since the host cannot see them
        longest, shares = vectors.GPU_RUN, {}
        may_have_long_rows = pattern.count > longest
        operands["last_column"] = x.shape[0] - 1
    else:
        longest, edges = RUN, np.empty((pattern.count + len(pointers)) // share + 2, INDEX)
        count, may_have_long_rows = scans.shares_of_rows(pointers, share, longest, edges)
        shares = {"y": y, "first": edges[:count], "stop": edges[1 : count + 1]}
    if may_have_long_rows:
        sums = _empty(x, (-(-pattern.count // longest), y.shape[1]), y.dtype)
        later = operands | {"last_of_major": pointers.size - 1}
        _run(programs.by_rows, later, sums, share, target, longest=longest, is_later=True)
        operands["sums"] = sums
    _run(programs.by_rows, operands | shares, y, share, target, longest=longest, is_later=False)


@once
def _shares_of_entries(pattern: Pattern, share: int) -> Any:
    return vectors.edges(pattern.indices[0], pattern.count, share)


def _by_entries(pattern: Pattern, values: Any, x: Any, y: Any) -> None:
    """Each thread has a range of y's rows, so every sum is in the order of the entries."""
    is_compressed, width = pattern.format == "csc", y.shape[1]
    major, minor = pattern.indices if is_compressed else reversed(pattern.indices)
    threads = min(get_num_threads(), len(minor) * (width // 32) // WORTH_A_THREAD + 1, MOST_RANGES)
    edges = np.array([0, len(y)])
    if threads > 1:
        sample = np.sort(minor[:: len(minor) // 1021 + 1])
        edges = np.insert(edges, 1, sample[np.arange(1, threads) * len(sample) // threads])
    jobs.copy(0, y)
    entries = {"values": values, "major": major, "minor": minor, "last": len(minor) - 1}
    operands = {"x": x, "y": y, **entries, "first": edges[:-1], "stop": edges[1:]}
    _run(programs.scattered, operands, y, WORTH_A_THREAD, None, is_compressed=is_compressed)


def _run(
    function: Any, operands: dict[str, Any], out: Any, share: int, target: Target, **options: Any
) -> None:
    width = operands["x"].shape[1]
    job = _job(function, tuple(operands), out.dtype, width, share, target, **options)
    jobs.run(job, (*operands.values(), out))


@lru_cache(maxsize=256)
def _job(
    function: Any, names: tuple, dtype: Any, width: int, share: int, target: Any, **options: Any
) -> Job:
    position = names.index
    dense = [name for name in ("x", "y", "sums") if name in names]
    inputs: dict[str, Source] = {name: Input(position(name), dtype, DENSE) for name in dense}
    inputs |= {f"{name}_stride": Stride(position(name), 0) for name in dense}
    for name in ("last", "last_column", "last_of_major"):
        if name in names:
            inputs[name] = Input(position(name), INDEX)
    for name in ("minor", "major", "values", "first", "stop", "first_major"):
        if name in names:
            axes = PER_SHARE if name in ("first", "stop", "first_major") else INDEXED
            inputs[name] = Input(position(name), dtype if name == "values" else INDEX, axes)
    if function is not programs.sampled:
        options["is_vector"] = width == 1
    written: Axes = INDEXED if function is programs.sampled else DENSE
    if "first" not in names:
        inputs["number"], written = Index(-2, INDEX), (-2, -1)
    outputs = {"out": Output(dtype, written, len(names))}
    repeats = share * (1 + 64 // width)  # an entry has a cost of its own
    fields: Any = {"target": target, "row": (-1,), "tile": width, "repeats": repeats}
    return Job.named(
        Program(function, **options), dtypes.compute_type(dtype), inputs, outputs, **fields
    )
