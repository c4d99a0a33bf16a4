"""Divides a graph into stages, each of which is one loop over its frame.

A frame is a shape. A node is placed in it by naming the frame's axis for each of its dimensions.
A reduction is done within a stage if that has one of its rows for each of its own. Any other comes
first, in a stage of its own, as does costly work on a small operand. Only those are stored.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ..targets.job import Axes
from ..targets.walk import coarse
from . import quotients
from .graph import DIVISION, Kind, Node, Shape, ancestry, common_shape, ordered

Placed = tuple[Node, Axes]
RowAxes = tuple[int, ...]  # of a frame; there are none if no work goes by rows
LEAVES = (Kind.ARGUMENT, Kind.EXTENT, Kind.INDEX)
WORTH_A_STAGE = 4096  # elements of a frame, for work to be taken out of it
FEWEST_REPEATS = 8  # of that work
FEWEST_QUOTIENTS = 64  # by one divisor, for its reciprocal to be worth storing
FEWEST_ROWS = 8  # for sums to go a row at a time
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
    row: RowAxes
    products: list[Product]
    below: dict[Placed, list[Placed]] = field(default_factory=dict)  # less what it reads

    @property
    def placed(self) -> list[Placed]:
        return ordered([product.term for product in self.products], lambda p: self.below.get(p, ()))

    @property
    def sources(self) -> list[Placed]:
        return [placed for placed in self.placed if placed not in self.below]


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
        waiting += [planner.stage(x, x) for x in stored if not any(x in need for need in needs)]
        needs.append({*stored})
    stages: list[Stage] = []
    done: set[Node | int] = set()
    left = [*range(len(waiting))]
    while left:
        ready = sorted((i for i in left if needs[i] <= done), key=lambda i: _size(waiting[i].frame))
        merged = Stage(waiting[ready[0]].frame, (), [])
        for i in ready:
            if _joins(merged, waiting[i]):
                left.remove(i)
        done |= {product.key for product in merged.products}
        stages.append(merged)
    return stages


def _joins(stage: Stage, other: Stage) -> bool:
    """Adds the `other` stage's work to this one, if one loop can do both."""
    row = stage.row or other.row
    if stage.frame != other.frame or other.row not in ((), row):
        return False
    if any(_splits(product.axes, row) for product in (*stage.products, *other.products)):
        return False
    stage.row = row
    stage.products += other.products
    stage.below |= other.below
    return True


def _splits(axes: Axes, row: RowAxes) -> bool:
    """Tells if a product has some of a row's axes and lacks others, which no pass can make."""
    return bool(spanned(axes) & {*row}) and not spanned(axes) >= {*row}


def _size(shape: Shape) -> int:
    """Gives as much of it as a plan may depend on."""
    return prod(map(coarse, shape))


class Framing(NamedTuple):
    """A loop in which to compute a term."""

    frame: Shape
    axes: Axes  # of the term
    row: RowAxes = ()


class Planner:
    """Makes a stage for one value at a time."""

    def __init__(self, results: Sequence[Node], may_hoist: bool) -> None:
        self.is_by_rows = cache(self._is_by_rows)
        self.may_hoist = may_hoist
        self.costly: set[Node] = set()  # elementwise work that might be worth a stage of its own
        with_rows: set[Node] = set()
        for x in ancestry(results):
            if x.kind is Kind.REDUCE:
                if self.is_by_rows(x):
                    with_rows.add(x)
            elif with_rows.intersection(x.operands):
                with_rows.add(x)
            elif may_hoist and (_cost(x) >= DIVISION or self.costly.intersection(x.operands)):
                self.costly.add(x)

    def stage(self, key: Node | int, x: Node) -> Stage:
        """Gives a stage that makes `x` alone."""
        # The total of a sum is rounded to the result's type anyway.
        is_rounding = isinstance(key, int) and x.kind is Kind.CAST and x.is_float
        core = _unshaped(x.operands[0] if is_rounding else x)
        is_sum = core.kind is Kind.REDUCE and not self.is_by_rows(core)
        term, made = (core.operands[0], core) if is_sum else (x, x)
        frame, axes, row = self._framing(term)
        kept = tuple(axis for axis, extent in zip(axes, made.shape, strict=True) if extent != 1)
        dtype = x.dtype if isinstance(key, int) else x.held
        product = Product(key, dtype, _relabelled(kept, x.shape), (term, axes))
        stage = Stage(frame, () if _splits(kept, row) else row, [product])

        def below(placed: Placed) -> list[Placed]:
            operands = self._inlined(*placed, stage)
            if operands is not None:
                stage.below[placed] = operands
            return operands or []

        ordered([product.term], below)
        return stage

    def _is_by_rows(self, x: Node) -> bool:
        """Tells if a reduction goes a row at a time. Else it is a sum that a frame adds to."""
        if x.detail.name != "sum":
            return True
        (terms,), axes = x.operands, x.detail.axes
        frame, _, row = self._framing(terms)
        if frame != terms.shape:
            return False
        if row or len(axes) > 1:
            return row == axes
        length, side_by_side = coarse(frame[axes[0]]), _size(frame[len(frame) + axes[0] + 1 :])
        if side_by_side == 1:
            return _size(x.shape) >= FEWEST_ROWS or length < LONGEST_LONE_ROW
        return side_by_side >= FEWEST_ROWS and length < LONGEST_COLUMN

    def _framing(self, term: Node) -> Framing:
        """Chooses the loop in which the largest of the term's own reductions can be done."""
        axes = own_axes(term.shape)

        def elementwise_operands(placed: Placed) -> list[Placed]:
            return [] if placed[0].kind is Kind.REDUCE else _operands(*placed)

        choices = []
        for x, placement in ordered([(term, axes)], elementwise_operands):
            if x.kind is Kind.REDUCE and self.is_by_rows(x):
                choices.append(_framing_for(x, placement, term))
        possible = filter(None, choices)
        return max(possible, key=lambda f: _size(f.frame), default=Framing(term.shape, axes))

    def _inlined(self, x: Node, axes: Axes, stage: Stage) -> list[Placed] | None:
        """Gives its operands if the stage computes it, and None if the stage reads it."""
        if x.kind in LEAVES:
            return None
        if x.kind is not Kind.REDUCE:
            if self._is_hoisted(x, stage.frame):
                return None
            if self.may_hoist and quotients.is_division(x):
                return self._operands_of_division(x, axes, stage)
            return _operands(x, axes)
        if not (stage.row and self.is_by_rows(x)):
            return None
        own_row, full, placement = x.detail.axes, common_shape(x.operands), [*axes]
        if x.shape != full:  # it has one value for each row, and its operands have whole rows
            if spanned(axes) & {*stage.row}:
                return None
            if _extents(full, own_row) != _extents(stage.frame, stage.row):
                return None
            for own, axis in zip(own_row, stage.row, strict=True):
                placement[own] = axis
        has_same_rows = tuple(placement[own] for own in own_row) == stage.row
        fills_frame = spanned(tuple(placement)) == spanned(own_axes(stage.frame))
        return _operands(x, tuple(placement)) if has_same_rows and fills_frame else None

    def _operands_of_division(self, x: Node, axes: Axes, stage: Stage) -> list[Placed]:
        """Puts the divisor's reciprocal in its place, where that takes no further stage."""
        dividend, (divisor, placement) = _operands(x, axes)
        parts, row = quotients.reciprocal_of(divisor), {*stage.row}
        repeats = _size(x.shape) // max(_size(divisor.shape), 1)
        is_for_call = not spanned(placement) and repeats > 1
        is_for_row = row & spanned(axes) and not row & spanned(placement)
        is_long = _size(_extents(stage.frame, stage.row)) > FEWEST_REPEATS
        is_stored = self._is_hoisted(_unshaped(divisor), stage.frame)
        if is_stored and repeats >= FEWEST_QUOTIENTS and not is_for_row:
            self.costly.update(parts)
        elif not (is_for_call or (is_for_row and is_long)):
            return [dividend, (divisor, placement)]
        return [dividend, *((part, placement) for part in parts)]

    def _is_hoisted(self, x: Node, frame: Shape) -> bool:
        """Tells if this is costly work on a small operand, which the frame would repeat."""
        size, whole = _size(x.shape), _size(frame)
        is_small = 1 < size <= whole // FEWEST_REPEATS and whole >= WORTH_A_STAGE
        return is_small and x in self.costly and x.kind not in (Kind.RESHAPE, Kind.BROADCAST)


def _framing_for(reduction: Node, placement: Axes, term: Node) -> Framing | None:
    """Gives a loop for the `term` that has one row for each of a reduction's, if there is one."""
    own_row, full = reduction.detail.axes, common_shape(reduction.operands)
    axes = own_axes(term.shape)
    spread_along = tuple(sorted(spanned(axes) - spanned(placement)))
    if reduction.shape == full:  # it gives whole rows, as a softmax does
        row: Any = tuple(placement[own] for own in own_row)
        return None if spread_along else Framing(term.shape, axes, row)
    if not spread_along:  # the term has one value for each row too, so the loop is the operands'
        kept = sorted(spanned(own_axes(reduction.shape)))
        return Framing(full, _relabelled(kept, term.shape), own_row)
    if _extents(term.shape, spread_along) == _extents(full, own_row):  # as in x - x.mean(...)
        return Framing(term.shape, axes, spread_along)
    return None


def _extents(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(shape[axis] for axis in axes)


def _unshaped(x: Node) -> Node:
    while x.kind is Kind.RESHAPE:
        x = x.operands[0]
    return x


def _cost(x: Node) -> int:
    return x.detail.cost if x.kind is Kind.APPLY else 0


def _operands(x: Node, axes: Axes) -> list[Placed]:
    if x.kind is Kind.RESHAPE:
        (operand,) = x.operands
        return [(operand, _relabelled([axis for axis in axes if axis is not None], operand.shape))]
    return [(operand, tuple(_broadcast_axes(axes, operand.shape))) for operand in x.operands]


def _broadcast_axes(axes: Axes, shape: Shape) -> Iterator[int | None]:
    return (axes[i] if shape[i] != 1 else None for i in range(-len(shape), 0))


def _relabelled(axes: Sequence[int | None], shape: Shape) -> Axes:
    """Gives the `axes` in their order, for the dimensions that do not have one element."""
    rest = iter(axes)
    return tuple(next(rest) if extent != 1 else None for extent in shape)
