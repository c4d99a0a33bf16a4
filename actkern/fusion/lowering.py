"""Writes a stage as a job."""

from collections.abc import Callable, Sequence
from typing import Any

from .. import dtypes
from ..lanes.row import Program
from ..targets.job import Axes, Input, Job, Output
from . import passes, quotients
from .graph import COSTLY, Kind, Shape
from .passes import Instruction, Level, Target
from .stages import Placed, Product, RowAxes, Stage, own_axes, spanned


def lower(
    stage: Stage, frame: Shape, locate: Callable[[Placed], Any], spare: Sequence[Input] = ()
) -> tuple[Job, list[Product]]:
    """Gives the job with its products, in the order of the job's results.

    `locate` gives an input for each source. The `spare` inputs tell the size of each axis, and are
    used where nothing else does. The `frame` is the stage's own, or that of a block of it.
    """
    wide = spanned(own_axes(frame))
    sums = [each for each in stage.products if spanned(each.term[1]) & wide - spanned(each.axes)]
    outputs = [each for each in stage.products if each not in sums]
    row = stage.row or ((max(wide),) if sums else ())
    inputs, steps, numbers = _steps(stage, row, locate)

    def target(product: Product, number: int, is_sum: bool) -> Target:
        is_in_pass = _level(product.term[1], row) is Level.ELEMENT or not row
        is_row_summed = is_sum and is_in_pass and not spanned(product.axes) & {*row}
        return Target(numbers[product.term], number, is_in_pass, is_sum, is_row_summed)

    targets = [target(p, i, kind is sums) for kind in (outputs, sums) for i, p in enumerate(kind)]
    measured = {axis for each in inputs if type(each) is Input for axis in each.axes or ()}
    inputs += [each for each in spare if not spanned(each.axes or ()) <= measured]
    varying = [step for step in steps if step.level is Level.ELEMENT] or steps
    held = (dtypes.compute_type(step.dtype) for step in varying if step.dtype.kind != "b")
    job = Job(
        Program(passes.run, steps=tuple(steps), targets=tuple(targets)),
        max(held, key=lambda dtype: dtype.itemsize, default=dtypes.FLOAT32),
        tuple(inputs),
        tuple(Output(each.dtype, each.axes) for each in outputs),
        sums=tuple(Output(each.term[0].held, each.axes, rounded_to=each.dtype) for each in sums),
        row=row or None,
        shape=(1,) * len(frame),
        is_separable=bool(sums) and not stage.row,
        weight=-(-sum(step.cost for step in varying) // COSTLY),
    )
    return job, [*outputs, *sums]


def _steps(
    stage: Stage, row: RowAxes, locate: Callable[[Placed], Any]
) -> tuple[list[Any], list[Instruction], dict[Placed, int]]:
    """Gives the inputs, the steps, and the number of each node's step."""
    # A GPU takes its width from the first input.
    sources = sorted(stage.sources, key=lambda each: -len(spanned(each[1])))
    located = {each: locate(each) for each in sources}
    inputs = [*dict.fromkeys(located.values())]
    steps: dict[Instruction, int] = {}
    levels: list[Level] = []
    numbers: dict[Placed, int] = {}
    for placed in stage.placed:
        x, axes = placed
        operands = tuple(numbers[each] for each in stage.below.get(placed, ()))
        if placed in located:
            source = located[placed]
            level = _level(axes, row)
            step = Instruction(Kind.ARGUMENT, inputs.index(source), (), source.dtype, level)
        elif x.kind in (Kind.RESHAPE, Kind.BROADCAST):
            numbers[placed] = operands[0]
            continue
        elif x.kind is Kind.REDUCE:
            detail, level = x.detail._replace(axes=()), max(_level(axes, row), Level.ROW)
            step = Instruction(x.kind, detail, operands, x.dtype, level)
        else:
            level = max((levels[i] for i in operands), default=Level.CALL)
            has_reciprocal = len(operands) > len(x.operands)  # in place of its divisor
            detail = quotients.PRODUCT if has_reciprocal else x.detail
            step = Instruction(x.kind, detail, operands, x.dtype, level)
        numbers[placed] = steps.setdefault(step, len(steps))
        levels += [step.level] * (len(steps) - len(levels))
    return inputs, [*steps], numbers


def _level(axes: Axes, row: RowAxes) -> Level:
    if not spanned(axes):
        return Level.CALL
    return Level.ELEMENT if not row or spanned(axes) & {*row} else Level.ROW
