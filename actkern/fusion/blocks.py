"""A formula with reductions on Dask arrays: each stage runs on blocks that hold whole rows."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from operator import getitem
from typing import Any, NamedTuple

import numpy as np

from .. import dtypes
from ..calls import jobs
from ..targets.job import Input, Job
from .graph import Kind, Node, Shape
from .lowering import lower
from .replay import Sample
from .stages import Product, RowAxes, Stage, own_axes, schedule, spanned


class Recipe(NamedTuple):
    """From which a worker makes the same stages."""

    op: Any
    samples: tuple[Sample, ...]
    dtype: Any


@lru_cache(maxsize=64)
def _stages(recipe: Recipe) -> list[Stage]:
    formula = recipe.op.formula
    return schedule(formula.graph(recipe.samples, recipe.dtype))


def apply(recipe: Recipe, arguments: Sequence[Any], target: str | None) -> list[Any]:
    if any(np.isnan(sample.shape).any() for sample in recipe.samples):
        raise ValueError(f"{recipe.op.__name__}: call compute_chunk_sizes() on the array first")
    dask = sys.modules["dask.array"]
    made: dict[Any, Any] = {}

    def array(x: Node) -> Any:
        if x.kind is Kind.INDEX:
            return dask.arange(x.size, dtype=x.dtype)
        if x.kind is Kind.EXTENT:
            return dask.asarray(x.detail)
        return dask.asarray(arguments[x.detail.position] if x.kind is Kind.ARGUMENT else made[x])

    for number, stage in enumerate(_stages(recipe)):
        axes = sorted(spanned(own_axes(stage.frame)))
        pairs = [(array(x).squeeze(), [a for a in at if a]) for x, at in stage.sources]
        pairs += [(dask.zeros(stage.frame[a], dtype=bool, chunks=-1), [a]) for a in axes]
        operands = [each for x, at in pairs for each in (_with_rows(x, at, stage.row), tuple(at))]
        name, meta = f"actkern_{recipe.op.__name__}", np.empty((0,) * len(axes))
        block = Block(recipe, number, target)
        whole = dask.blockwise(block, tuple(axes), *operands, meta=meta, token=name)
        for i, product in enumerate(stage.products):
            made[product.key] = _extracted(whole, i, product, stage, axes)
    return [made[i] for i in range(sum(type(key) is int for key in made))]


def _with_rows(x: Any, axes: Sequence[int], row: RowAxes) -> Any:
    if all(blocks == 1 for axis, blocks in zip(axes, x.numblocks, strict=True) if axis in row):
        return x
    return x.rechunk({i: -1 if axis in row else "auto" for i, axis in enumerate(axes)})


def _extracted(whole: Any, index: int, product: Product, stage: Stage, axes: Sequence[int]) -> Any:
    """Each block has a part of every sum, and those are added here."""
    lacking = tuple(i for i, axis in enumerate(axes) if axis not in product.axes)
    chunks = [(1,) * len(each) if i in lacking else each for i, each in enumerate(whole.chunks)]
    held = product.term[0].held
    meta = np.empty((0,) * len(axes), held)
    parts = whole.map_blocks(getitem, index, chunks=tuple(chunks), meta=meta)
    total = parts.sum(lacking, dtypes.wide_type(held)) if lacking else parts
    kept = tuple(None if axis is None else slice(None) for axis in product.axes)
    return (total[kept] if kept else total).astype(product.dtype)


@dataclass(frozen=True)
class Block:
    """Gives a stage's products, each with a dimension for every axis of the frame."""

    recipe: Recipe
    number: int
    target: str | None

    def __call__(self, *arrays: Any) -> tuple[Any, ...]:
        stage = _stages(self.recipe)[self.number]
        axes = sorted(spanned(own_axes(stage.frame)))
        sizes = dict(zip(axes, map(len, arrays[len(arrays) - len(axes) :]), strict=True))
        frame = tuple(sizes.get(axis, 1) for axis in range(-len(stage.frame), 0))
        job, order = _job(self, frame)
        results = jobs.as_tuple(jobs.run(job, (*map(np.asarray, arrays), None)))
        return tuple(
            np.reshape(results[i], [sizes[axis] if axis in each.axes else 1 for axis in axes])
            for i, each in zip(order, stage.products, strict=True)
        )


@lru_cache(maxsize=256)
def _job(block: Block, frame: Shape) -> tuple[Job, list[int]]:
    stage = _stages(block.recipe)[block.number]
    stage = replace(stage, products=[p._replace(dtype=p.term[0].held) for p in stage.products])
    sources, axes = stage.sources, sorted(spanned(own_axes(stage.frame)))

    def locate(placed: Any) -> Input:
        x, at = placed
        dtype = x.dtype if x.kind is Kind.ARGUMENT else x.held
        return Input(sources.index(placed), dtype, tuple(axis for axis in at if axis))

    spare = [Input(len(sources) + i, jobs.BOOL, (axis,)) for i, axis in enumerate(axes)]
    job, products = lower(stage, frame, locate, spare)
    return replace(job, target=block.target), [*map(products.index, stage.products)]
