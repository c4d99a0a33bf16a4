"""A stage's steps as a row program: a pass for each depth of reductions, and one that writes."""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from functools import partial
from math import inf, nan
from typing import Any, NamedTuple

import numpy as np

from .. import dtypes
from ..kernels.universal import UFUNCS
from ..lanes import Lanes, Mask, rough
from ..lanes.row import SUM, Reduction, Row, Value
from ..lanes.storage import BYTE, cast
from .graph import CHEAP, DIVISION, Kind, ordered
from .inlining import Inner
from .quotients import PRODUCT


def _extreme(name: str, a: Lanes, b: Lanes) -> Any:
    return UFUNCS[name](a, b)


REDUCTIONS = {
    "sum": SUM,
    "max": Reduction(partial(_extreme, "maximum"), -inf),
    "min": Reduction(partial(_extreme, "minimum"), inf),
    "nanmax": Reduction(partial(_extreme, "fmax"), nan),
    "nanmin": Reduction(partial(_extreme, "fmin"), nan),
}
# These pass an operand's relative error on, and no more than that.
PROPORTIONAL = {"multiply", "divide", "negative", "positive", "where", PRODUCT.name}
MOST_KEPT = 3
MOST_WORK = 10**6  # a shared operand is counted for each use, which could grow without bound


class Level(IntEnum):
    """How often a value changes."""

    CALL = 0
    ROW = 1
    ELEMENT = 2


class Instruction(NamedTuple):
    """A node, with no shape. An `ARGUMENT` is the job's input with the number in its `detail`."""

    kind: Kind
    detail: Any
    operands: tuple[int, ...]
    dtype: np.dtype
    level: Level

    @property
    def cost(self) -> int:
        if self.kind is Kind.REDUCE:
            return DIVISION
        if self.kind is Kind.APPLY:
            return self.detail.cost
        return CHEAP if self.kind is Kind.CAST else 0


class Target(NamedTuple):
    step: int
    number: int  # among the job's outputs, or among its sums
    is_in_pass: bool  # and not once for each row
    is_sum: bool = False
    is_row_summed: bool = False  # first along the row, and then perhaps across the rows


def run(row: Row, steps: Sequence[Instruction], targets: Sequence[Target]) -> None:
    Passes(row, steps, targets).emit()


class Passes:
    def __init__(self, row: Row, steps: Sequence[Instruction], targets: Sequence[Target]) -> None:
        self.row, self.steps, self.targets = row, steps, targets
        self.known: dict[int, Any] = {}  # between passes
        self.current: dict[int, Any] = {}  # at this step of this pass
        self.thunks: dict[int, Value] = {}  # the elements that an earlier pass left
        self.depths: list[int] = []
        for step in steps:
            below = max((self.depths[i] for i in step.operands), default=0)
            self.depths.append(below + 1 if step.kind is Kind.REDUCE else below)
        self.exacting = self._exacting()

    def emit(self) -> None:
        numbers = range(len(self.steps))
        self.row.once(lambda: self._settle(i for i in numbers if not self.steps[i].level))
        for i in self._worth_keeping():
            self.thunks[i] = self.row.keep(partial(self._afresh, i))
        for depth in range(max(self.depths) + 1):
            layer = [i for i in numbers if self.depths[i] == depth]
            self._reduce([i for i in layer if self.steps[i].kind is Kind.REDUCE])
            self._settle(i for i in layer if self.steps[i].level is Level.ROW)
        self._write()

    def elements(self, wanted: Sequence[int]) -> list[Any]:
        """Gives the wanted values at a new step of a pass."""
        self.current = {}
        return self._values(wanted)

    def _settle(self, numbers: Iterable[int]) -> None:
        for i in numbers:
            if i not in self.known:
                step = self.steps[i]
                self.known[i] = self._compute(i, [self.known[j] for j in step.operands])

    def _values(self, wanted: Sequence[int]) -> list[Any]:
        def missing(i: int) -> Sequence[int]:
            is_there = i in self.known or i in self.current or i in self.thunks
            return () if is_there else self.steps[i].operands

        for i in ordered(wanted, missing):
            if i in self.known:
                self.current[i] = self.known[i]
            elif i not in self.current:
                self.current[i] = self.thunks[i]() if i in self.thunks else self._afresh(i)
        return [self.current[i] for i in wanted]

    def _afresh(self, i: int) -> Any:
        return self._compute(i, self._values(self.steps[i].operands))

    def _compute(self, i: int, operands: Sequence[Any]) -> Any:
        step = self.steps[i]
        held = dtypes.compute_type(step.dtype)
        if step.kind is Kind.APPLY:
            with rough.allowing(i not in self.exacting):
                return step.detail.emit(*operands)
        if step.kind is Kind.ARGUMENT:
            x = self.row.read(step.detail)
        elif step.kind is Kind.NUMBER:
            value = bool(step.detail.value) if held.kind == "b" else step.detail.value
            x = Lanes.constant(self.row.builder, value, _in_lanes(held))
        else:
            x = operands[0]
            x = x.astype(_in_lanes(held)) if isinstance(x, Mask) else x
            x = x if held.kind == "b" else cast(x, step.dtype if step.detail else held)
        return x != 0 if held.kind == "b" else x

    def _reduce(self, layer: Sequence[int]) -> None:
        plain = [i for i in layer if not self.steps[i].detail.program]
        if plain:
            terms = [self.steps[i].operands[0] for i in plain]
            kinds = [REDUCTIONS[self.steps[i].detail.name] for i in plain]
            results = self.row.reduce(lambda: self.elements(terms), *kinds)
            self.known.update(zip(plain, results, strict=True))
        started: dict[Any, Inner] = {}
        for i in layer:
            step = self.steps[i]
            if not step.detail.program:
                continue
            key = step.detail.program, step.operands
            if key not in started:
                operand = partial(self._operand, step.operands)
                started[key] = Inner(step.detail.program, self.row, operand)
            result = partial(started[key].result, step.detail.output)
            if step.level is Level.ELEMENT:
                self.thunks[i] = result
            else:
                self.known[i] = result()

    def _operand(self, operands: Sequence[int], position: int) -> Any:
        """A program may read it in a branch, whose values must not outlive that."""
        outer = self.current
        (x,) = self.elements([operands[position]])
        self.current = outer
        return x

    def _write(self) -> None:
        """All that a step needs is read before it writes, since an output may be an input."""
        inside = [target for target in self.targets if target.is_in_pass]
        summed = [target for target in inside if target.is_row_summed]

        def step() -> list[Lanes]:
            pairs = [*zip(inside, self.elements([target.step for target in inside]), strict=True)]
            for target, y in pairs:
                if not target.is_row_summed:
                    self._put(target, y)
            return [y for target, y in pairs if target.is_row_summed]

        if summed:
            for target, y in zip(summed, self.row.reduce(step, *[SUM] * len(summed)), strict=True):
                self._put(target, y)
        elif inside:
            self.row.each(step)
        for target in self.targets:
            if not target.is_in_pass:
                self._put(target, self.known[target.step])

    def _put(self, target: Target, y: Any) -> None:
        put = self.row.add if target.is_sum else self.row.write
        put(target.number, y.astype(BYTE) if isinstance(y, Mask) else y)

    def _exacting(self) -> set[int]:
        """Finds the steps that need all of float32's precision.

        The others reach nothing but 16-bit results, and by no way that could magnify an error,
        as a sum or a decision can.
        """
        exacting = {
            target.step
            for target in self.targets
            if target.is_sum or not dtypes.is_16_bit_float(self.row.outputs[target.number].dtype)
        }
        for i, step in reversed([*enumerate(self.steps)]):
            is_proportional = step.kind is Kind.APPLY and step.detail.name in PROPORTIONAL
            is_float_cast = step.kind is Kind.CAST and dtypes.is_float(step.dtype)
            if i in exacting or not (is_proportional or is_float_cast):
                exacting.update(step.operands)
        return exacting

    def _worth_keeping(self) -> list[int]:
        """Lists the costliest elements that one pass computes and a later one needs again."""
        work = self._work()
        computed: set[int] = set()  # by the passes so far
        repeated: set[int] = set()

        def needs(i: int) -> Sequence[int]:
            could_be_kept = i in computed and self._is_number(i)
            if could_be_kept or not work[i] or self.steps[i].kind is Kind.REDUCE:
                return ()
            return self.steps[i].operands

        for wanted in self._wanted_by_pass():
            needed = {*ordered(wanted, needs)}
            repeated |= needed & computed
            computed |= needed
        costly = [i for i in repeated if work[i] > DIVISION and self._is_number(i)]
        return sorted(costly, key=lambda i: (-work[i], i))[:MOST_KEPT]

    def _work(self) -> list[int]:
        """Gives, for each step, the cost of computing one element from the inputs and results."""
        work: list[int] = []
        for step in self.steps:
            if step.level is not Level.ELEMENT:
                work.append(0)
            elif step.kind is Kind.REDUCE:
                work.append(step.cost)
            else:
                work.append(min(step.cost + sum(work[i] for i in step.operands), MOST_WORK))
        return work

    def _wanted_by_pass(self) -> list[list[int]]:
        """Lists the steps that each pass asks for, in the order of the passes."""
        passes: list[list[int]] = []
        for depth in range(1, max(self.depths) + 1):
            layer = [
                step for step, own in zip(self.steps, self.depths, strict=True) if own == depth
            ]
            reductions = [step for step in layer if step.kind is Kind.REDUCE]
            passes.append([i for step in reductions for i in step.operands])
            # A program goes over its operands twice at least.
            passes.append([i for step in reductions if step.detail.program for i in step.operands])
        return [*passes, [target.step for target in self.targets]]

    def _is_number(self, i: int) -> bool:
        return self.steps[i].dtype.kind != "b" and self.steps[i].kind is not Kind.REDUCE


def _in_lanes(dtype: np.dtype) -> np.dtype:
    return BYTE if dtype.kind == "b" else dtype
