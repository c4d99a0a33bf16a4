"""A stage's steps as a row program: a pass for each depth of reductions, and one that writes."""

from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from functools import partial
from math import inf
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from .. import dtypes
from ..kernels.universal import UFUNCS
from ..lanes import Lanes, Mask
from ..lanes.control import when
from ..lanes.row import SUM, Reduction, Row, Value
from ..lanes.storage import BYTE, cast
from .graph import CHEAP, DIVISION, Kind, ordered


def _extreme(name: str, a: Lanes, b: Lanes) -> Any:
    return UFUNCS[name](a, b)


REDUCTIONS = {
    "sum": SUM,
    "max": Reduction(partial(_extreme, "maximum"), -inf),
    "min": Reduction(partial(_extreme, "minimum"), inf),
}
MOST_KEPT = 3


class Level(IntEnum):
    """How often a value changes."""

    CALL = 0
    ROW = 1
    ELEMENT = 2


class Step(NamedTuple):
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
        return self.detail.cost if self.kind is Kind.APPLY else CHEAP * (self.kind is Kind.CAST)


class Target(NamedTuple):
    step: int
    number: int  # among the job's outputs, or among its sums
    is_in_pass: bool  # and not once for each row
    is_sum: bool = False
    is_row_summed: bool = False  # first along the row, and then perhaps across the rows


def run(row: Row, steps: Sequence[Step], targets: Sequence[Target]) -> None:
    Passes(row, steps, targets).emit()


class Passes:
    def __init__(self, row: Row, steps: Sequence[Step], targets: Sequence[Target]) -> None:
        self.row, self.steps, self.targets = row, steps, targets
        self.known: dict[int, Any] = {}  # between passes
        self.current: dict[int, Any] = {}  # at this step of this pass
        self.thunks: dict[int, Value] = {}  # the elements that an earlier pass left
        self.depths: list[int] = []
        for step in steps:
            below = max((self.depths[i] for i in step.operands), default=0)
            self.depths.append(below + (step.kind is Kind.REDUCE))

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
        """At a new step of a pass."""
        self.current = {}
        return self._values(wanted)

    def _settle(self, numbers: Iterable[int]) -> None:
        for i in numbers:
            if i not in self.known:
                step = self.steps[i]
                self.known[i] = self._compute(step, [self.known[j] for j in step.operands])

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
        return self._compute(self.steps[i], self._values(self.steps[i].operands))

    def _compute(self, step: Step, operands: Sequence[Any]) -> Any:
        held = dtypes.compute_type(step.dtype)
        if step.kind is Kind.APPLY:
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
        inner: dict[Any, Inner] = {}
        for i in layer:
            step = self.steps[i]
            if program := step.detail.program:
                if (key := (repr(program), step.operands)) not in inner:
                    inner[key] = Inner(self, step.operands)
                    program(inner[key])
                table = self.thunks if step.level is Level.ELEMENT else self.known
                table[i] = inner[key].results[step.detail.output]

    def _write(self) -> None:
        """All that a step needs is read before it writes, since an output may be an input."""
        inside = [each for each in self.targets if each.is_in_pass]
        summed = [each for each in inside if each.is_row_summed]

        def step() -> list[Lanes]:
            pairs = [*zip(inside, self.elements([each.step for each in inside]), strict=True)]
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

    def _worth_keeping(self) -> list[int]:
        """The costliest elements that one pass computes and a later one needs again."""
        work: list[int] = []
        for step in self.steps:
            earlier = sum(work[i] for i in step.operands) * (step.kind is not Kind.REDUCE)
            work.append(min(step.cost + earlier, 10**6) * (step.level is Level.ELEMENT))
        reductions = [i for i, step in enumerate(self.steps) if step.kind is Kind.REDUCE]
        passes: dict[Any, list[int]] = {}
        for i in sorted(reductions, key=self.depths.__getitem__):
            step = self.steps[i]
            for again in range(2 if step.detail.program else 1):  # a program has two at least
                passes.setdefault((self.depths[i], again), []).extend(step.operands)
        seen, needed = set[int](), set[int]()

        def below(i: int) -> Sequence[int]:
            is_last = not work[i] or self.steps[i].kind is Kind.REDUCE
            return () if is_last or (i in seen and self._is_number(i)) else self.steps[i].operands

        for roots in (*passes.values(), [each.step for each in self.targets]):
            reached = {*ordered(roots, below)}
            needed |= reached & seen
            seen |= reached
        costly = (i for i in needed if work[i] > DIVISION and self._is_number(i))
        return sorted(costly, key=lambda i: (-work[i], i))[:MOST_KEPT]

    def _is_number(self, i: int) -> bool:
        return self.steps[i].dtype.kind != "b" and self.steps[i].kind is not Kind.REDUCE


class Inner:
    """The row that a program within a formula sees: it reads steps, and its results are kept."""

    can_limit = False

    def __init__(self, passes: Passes, operands: Sequence[int]) -> None:
        self._passes, self._operands, row = passes, operands, passes.row
        self.each, self.reduce, self.keep = row.each, row.reduce, row.keep
        self.sum, self.maximum, self.seldom = row.sum, row.maximum, row.seldom
        self.results: dict[int, Any] = {}

    def read(self, position: int) -> Lanes:
        outer = self._passes.current  # this may be in a branch, whose values must not outlive it
        (x,) = self._passes.elements([self._operands[position]])
        self._passes.current = outer
        return x.astype(BYTE) if isinstance(x, Mask) else x

    def branch(self, mask: Mask, body: Callable[[bool], object]) -> None:
        """Its results are needed after the branch, so the careful form serves every row."""
        body(True)

    def write(self, position: int, y: Lanes) -> None:
        self.results[position] = y

    def store(self, value: Value, position: int = 0) -> None:
        self.results[position] = value


def on_one(program: Any, output: int, *operands: Any) -> Lanes:
    """What a program gives for a row of one element."""
    lanes = [x.astype(BYTE) if isinstance(x, Mask) else x for x in operands]
    results: dict[int, Lanes] = {}
    row = SimpleNamespace(can_limit=False, read=lanes.__getitem__, write=results.__setitem__)
    row.sum = row.maximum = lambda value: value()
    row.branch = lambda mask, body: body(True)
    row.keep, row.seldom = lambda value: value, when
    row.reduce = lambda terms, *_: [*terms()]
    row.store = lambda value, position=0: row.write(position, value())
    program(row)
    return results[output]


def _in_lanes(dtype: np.dtype) -> np.dtype:
    return BYTE if dtype.kind == "b" else dtype
