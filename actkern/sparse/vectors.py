"""Computes vectors of indices in the memory where their operands are."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..arrays.device_array import DeviceArray, dense_strides, view
from ..calls import jobs
from ..dtypes import FLOAT64
from ..kernels import indices as formulas
from ..lanes.row import Program
from ..lanes.values import INDEX
from ..targets.job import Index, Input, Job, Output, Source

GPU_PIECE = 1024  # the most entries of a row that one team takes in a softmax
GPU_RUN = 256  # and in a product, where it goes through them one by one
FLOATS = ("earlier", "value")  # every other operand is read as an index


class Table(NamedTuple):
    """An operand that a formula reads at any index. It must be contiguous."""

    vector: Any


def empty(model: Any, *shape: int, dtype: np.dtype = INDEX) -> Any:
    if type(model) is not DeviceArray:
        return np.empty(shape, dtype)
    return model.device.empty(shape, dense_strides(shape, dtype.itemsize), dtype)


def fill(out: Any, formula: formulas.Formula, operands: Mapping[str, Any], **options: Any) -> Any:
    """Writes one of `kernels.indices`, with those options, to each place of `out`."""
    if out.size:
        _run(out, formula, operands, {"out": out}, options)
    return out


def total(
    formula: formulas.Formula,
    operands: Mapping[str, Any],
    copies: Mapping[str, Any] | None = None,
    **options: Any,
) -> Any:
    """Adds up a formula, and copies the operands that are named. The host does not wait."""
    outputs = {f"copy_of_{name}": copy for name, copy in (copies or {}).items()}
    results = _run(next(iter(operands.values())), formula, operands, outputs, options)
    return jobs.as_tuple(results)[-1]


def take(vector: Any, places: Any, out: Any = None) -> Any:
    out = empty(vector, places.size, dtype=vector.dtype) if out is None else out
    return fill(out, formulas.taken, {"table": Table(vector), "index": places})


def weighted_sum(vectors: Sequence[Any], weights: Sequence[int]) -> Any:
    operands = {f"index{axis}": vector for axis, vector in enumerate(vectors)}
    operands |= {f"weight{axis}": weight for axis, weight in enumerate(weights)}
    out = empty(vectors[0], vectors[0].size)
    return fill(out, formulas.weighted_sum, operands, rank=len(vectors))


def edges(model: Any, count: int, step: int = 1) -> Any:
    """Gives 0, `step` and so on, and lastly `count`."""
    out = empty(model, -(-count // step) + 1)
    return fill(out, formulas.multiple, {"step": step, "most": count})


def pieces(pointers: Any, count: int, longest: int) -> dict[str, Any]:
    """Cuts up the rows of so many entries. Gives each vector of `kernels.indices.of_piece`."""
    firsts, size = empty(pointers, pointers.size), pointers.size - 1 + count // longest
    fill(firsts, formulas.first_piece, {"start": pointers}, longest=longest)
    owners = fill(empty(pointers, size), formulas.major_index, {"pointers": Table(firsts)})
    operands = {"owner": owners, "firsts": Table(firsts), "pointers": Table(pointers)}
    return {
        name: fill(empty(pointers, size), formulas.of_piece, operands, longest=longest, wanted=name)
        for name in ("start", "stop", "piece", "pieces")
    }


def flat(array: Any) -> Any:
    """Gives a contiguous vector, which is a view if it can be."""
    if not array.flags.c_contiguous:
        with array.device.current():
            packed = empty(array, *array.shape, dtype=array.dtype)
            jobs.copy(array, packed)
        array = packed
    return array if array.ndim == 1 else view(array, np.ravel)


def spans(pointers: Any) -> tuple[Any, Any]:
    """Gives the starts and the stops, as views."""
    return view(pointers, lambda a: a[:-1]), view(pointers, lambda a: a[1:])


def inverse(order: Any) -> Any:
    """Gives the order that undoes another."""
    if type(order) is DeviceArray:
        return order.device.sorting_order(order)
    undo = np.empty_like(order)
    undo[order] = np.arange(len(order))
    return undo


def _run(
    model: Any,
    formula: formulas.Formula,
    operands: Mapping[str, Any],
    outputs: Mapping[str, Any],
    options: Mapping[str, Any],
) -> Any:
    inputs, tables = dict(operands), []
    for name, operand in operands.items():
        if isinstance(operand, Table):
            size = operand.vector.size
            readable = operand.vector if size else empty(operand.vector, 1)
            inputs |= {name: readable, f"last_of_{name}": size - 1}
            tables.append(name)
    job = _job(formula, tuple(inputs), tuple(tables), tuple(outputs), **options)
    with model.device.current() if type(model) is DeviceArray else nullcontext():
        return jobs.run(job, (*inputs.values(), tuple(outputs.values()) or None))


@lru_cache(maxsize=256)
def _job(
    function: formulas.Formula,
    names: tuple[str, ...],
    tables: tuple[str, ...],
    written: tuple[str, ...],
    **options: Any,
) -> Job:
    inputs: dict[str, Source] = {
        name: Input(i, FLOAT64 if name in FLOATS else INDEX, (None,) if name in tables else None)
        for i, name in enumerate(names)
    }
    inputs["place"] = Index(-1, INDEX)
    outputs = {name: Output(INDEX, position=i) for i, name in enumerate(written, len(names))}
    formula = Program(function, **options)
    if "out" in outputs:
        return Job.named(Program(formulas.write, formula=formula), INDEX, inputs, outputs)
    copied = tuple(name.removeprefix("copy_of_") for name in written)
    program, sums = Program(formulas.add_up, formula=formula, copied=copied), Output(FLOAT64, ())
    return Job.named(program, INDEX, inputs, outputs, {"total": sums}, row=(-1,), is_separable=True)
