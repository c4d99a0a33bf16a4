"""Divides a graph into stages, each of which is one loop over its frame.

A frame is a shape. A node is placed in it by naming the frame's axis for each of its dimensions.
A reduction is done within a stage if that has one of its rows for each of its own. Any other comes
first, in a stage of its own, as does costly work on a small operand. Only those are stored.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from math import prod
from typing import NamedTuple

import numpy as np

from ..targets.job import Axes
from ..targets.walk import coarse
from .graph import DIVISION, Kind, Node, Shape, ancestry, common_shape, ordered

Placed = tuple[Node, Axes]
LEAVES = (Kind.ARGUMENT, Kind.EXTENT, Kind.INDEX)
WORTH_A_STAGE = 4096  # elements of a frame, for work to be taken out of it
FEWEST_REPEATS = 8  # of that work
LONGEST_LONE_ROW = 4096  # a longer one is cut up, so that threads can share its sum
LONGEST_COLUMN = 256  # a longer one is summed a row at a time, in the order of memory


class Product(NamedTuple):
    """What a stage makes: its `term`, summed over the axes of the frame that `axes` lacks."""

    key: Node | int  # a value for later stages, or the number of a result
    dtype: np.dtype
    axes: Axes
    term: Placed


@dataclass
class Stage:
    frame: Shape
    row: int | None
    products: list[Product]
    below: dict[Placed, list[Placed]] = field(default_factory=dict)  # less what it reads

    @property
    def placed(self) -> list[Placed]:
        return ordered([each.term for each in self.products], lambda p: self.below.get(p, ()))

    @property
    def sources(self) -> list[Placed]:
        return [each for each in self.placed if each not in self.below]


def own_axes(shape: Shape) -> Axes:
    return tuple(axis if shape[axis] != 1 else None for axis in range(-len(shape), 0))


def spanned(axes: Axes) -> set[int]:
    return {axis for axis in axes if axis is not None}


def schedule(results: Sequence[Node], may_hoist: bool = True) -> list[Stage]:
    """Small frames go first, so that all the work on a large one is ready together."""
    planner = Planner(results, may_hoist)
    waiting = [planner.stage(i, result) for i, result in enumerate(results)]
    needs: list[set[Node]] = []
    for stage in waiting:  # which grows
        stored = dict.fromkeys(x for x, _ in stage.sources if x.kind not in LEAVES)
        waiting += [planner.stage(x, x) for x in stored if not any(x in each for each in needs)]
        needs.append({*stored})
    stages: list[Stage] = []
    done: set[Node | int] = set()
    left = [*range(len(waiting))]
    while left:
        ready = sorted((i for i in left if needs[i] <= done), key=lambda i: _size(waiting[i].frame))
        merged = Stage(waiting[ready[0]].frame, None, [])
        for i in ready:
            if _joins(merged, waiting[i]):
                left.remove(i)
        done |= {each.key for each in merged.products}
        stages.append(merged)
    return stages


def _joins(stage: Stage, other: Stage) -> bool:
    if stage.frame != other.frame or len({stage.row, other.row} - {None}) > 1:
        return False
    stage.row = stage.row or other.row
    stage.products += other.products
    stage.below |= other.below
    return True


def _size(shape: Shape) -> int:
    """As much of it as a plan may depend on."""
    return prod(map(coarse, shape))


class Planner:
    def __init__(self, results: Sequence[Node], may_hoist: bool) -> None:
        self.is_by_rows = cache(self._is_by_rows)
        self.costly: set[Node] = set()
        with_rows: set[Node] = set()
        for x in ancestry(results):
            if x.kind is Kind.REDUCE:
                with_rows |= {x} if self.is_by_rows(x) else set()
            elif with_rows.intersection(x.operands):
                with_rows.add(x)
            elif may_hoist and (_cost(x) >= DIVISION or self.costly.intersection(x.operands)):
                self.costly.add(x)

    def stage(self, key: Node | int, x: Node) -> Stage:
        """One that makes `x` alone."""
        dtype, core = x.dtype if isinstance(key, int) else x.held, x
        while core.kind is Kind.RESHAPE:
            core = core.operands[0]
        is_sum = core.kind is Kind.REDUCE and not self.is_by_rows(core)
        term = core.operands[0] if is_sum else x
        frame, axes, row = self._survey(term)
        kept = [a for a, n in zip(axes, (core if is_sum else x).shape, strict=True) if n != 1]
        stage = Stage(frame, row, [Product(key, dtype, _relabelled(kept, x.shape), (term, axes))])

        def below(placed: Placed) -> list[Placed]:
            if (found := self._inlined(*placed, stage)) is not None:
                stage.below[placed] = found
            return found or []

        ordered([(term, axes)], below)
        return stage

    def _is_by_rows(self, x: Node) -> bool:
        """Is it done a row at a time? Otherwise it is a sum that the whole frame adds to."""
        if x.detail.name != "sum":
            return True
        (terms,), (axis, *others) = x.operands, x.detail.axes
        frame, _, row = self._survey(terms)
        if others or frame != terms.shape or row not in (None, axis):
            return False
        after = _size(frame[len(frame) + axis + 1 :])
        if after == 1:
            return bool(row) or _size(x.shape) >= 8 or coarse(frame[axis]) < LONGEST_LONE_ROW
        return bool(row) or (coarse(frame[axis]) < LONGEST_COLUMN and after >= 8)

    def _survey(self, term: Node) -> tuple[Shape, Axes, int | None]:
        """The frame in which the largest of its reductions can be done, its axes, and the row."""
        axes = own_axes(term.shape)
        found: list[tuple[Shape, Axes, int | None]] = []
        for x, at in ordered([(term, axes)], lambda p: _operands(*p) * (p[0].kind != Kind.REDUCE)):
            if x.kind is not Kind.REDUCE or not self.is_by_rows(x):
                continue
            (axis,), full = x.detail.axes, common_shape(x.operands)
            lacking = spanned(axes) - spanned(at)
            if x.shape == full and not lacking:
                found.append((term.shape, axes, at[axis]))
            elif x.shape != full and not lacking:
                kept = [each for each in own_axes(x.shape) if each is not None]
                found.append((full, _relabelled(kept, term.shape), axis))
            elif x.shape != full and [term.shape[each] for each in lacking] == [full[axis]]:
                found.append((term.shape, axes, lacking.pop()))
        return max(found, key=lambda each: _size(each[0]), default=(term.shape, axes, None))

    def _inlined(self, x: Node, axes: Axes, stage: Stage) -> list[Placed] | None:
        """Its operands, or None if the stage reads it."""
        if x.kind in LEAVES:
            return None
        if x.kind is not Kind.REDUCE:
            size, whole = _size(x.shape), _size(stage.frame)
            is_small = 1 < size <= whole // FEWEST_REPEATS and whole >= WORTH_A_STAGE
            is_view = x.kind in (Kind.RESHAPE, Kind.BROADCAST)
            is_hoisted = is_small and x in self.costly and not is_view
            return None if is_hoisted else _operands(x, axes)
        if stage.row is None or not self.is_by_rows(x):
            return None
        (axis,), full, row = x.detail.axes, common_shape(x.operands), stage.row
        if x.shape != full and row not in axes and full[axis] == stage.frame[row]:
            axes = tuple(row if i == len(axes) + axis else each for i, each in enumerate(axes))
        fills_frame = axes[axis] == row and spanned(axes) == spanned(own_axes(stage.frame))
        return _operands(x, axes) if fills_frame else None


def _cost(x: Node) -> int:
    return x.detail.cost if x.kind is Kind.APPLY else 0


def _operands(x: Node, axes: Axes) -> list[Placed]:
    if x.kind is Kind.RESHAPE:
        (operand,) = x.operands
        return [(operand, _relabelled([each for each in axes if each is not None], operand.shape))]
    return [(each, tuple(_broadcast_axes(axes, each.shape))) for each in x.operands]


def _broadcast_axes(axes: Axes, shape: Shape) -> Iterator[int | None]:
    return (axes[i] if shape[i] != 1 else None for i in range(-len(shape), 0))


def _relabelled(axes: Sequence[int | None], shape: Shape) -> Axes:
    """The `axes` in their order, for the dimensions that do not have one element."""
    rest = iter(axes)
    return tuple(next(rest) if extent != 1 else None for extent in shape)
