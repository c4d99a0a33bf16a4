"""What one call of a formula did, step by step. Later calls like it do just those steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any, NamedTuple

from ..jit.numbers import define
from . import trees
from .tape import Tape

LONGEST = 5000  # steps
MISSED = object()  # a replay gives this, before it has any effect, if its call goes another way


class Kind(Enum):
    KERNEL = "kernel"
    VIEW = "view"  # or other work that touches no array's elements
    LIBRARY = "library step"
    QUESTION = "question"


class Check(NamedTuple):
    """The later steps hold only if ``describe(result) == expected``."""

    describe: Callable[[Any], Any]
    expected: Any


class Segment(NamedTuple):
    """The fused work between two other steps."""

    tape: Tape
    numbers: list[Any]
    samples: tuple[Any, ...]
    has_out: bool  # then the step's operands are the tape's arguments and an array for each result
    as_numpy: bool = False  # it has NumPy's meaning, even on tensors
    joined: Any = None  # a sample of its result, if that is computed in two halves


class Step(NamedTuple):
    """Calls a function on the values in some slots, and fills others with its result's leaves."""

    kind: Kind
    name: str
    line: int
    function: Callable[..., Any]
    operands: tuple[int, ...]
    results: tuple[int, ...] = ()
    is_tree: bool = False
    check: Check | None = None
    has_effect: bool = False  # it writes to memory that the caller can reach
    segment: Segment | None = None


class Script:
    """Its first slots are the call's arguments."""

    def __init__(self, arguments: int) -> None:
        self.arguments = self._slots = arguments
        self.steps: list[Step] = []
        self.constants: dict[int, Any] = {}
        self.runs_again: str | None = None  # why the body must run in every call, if it must
        self.is_empty = True  # so far it is one formula of the arguments, and nothing has run
        self.has_acted = False  # it has done something that must not be done twice
        self.is_on_host = True  # its kernels are all on NumPy's arrays
        self.result: Any = None  # a tree, with a `Slot` for each leaf that is not a constant

    def new_slot(self) -> int:
        self._slots += 1
        return self._slots - 1

    def constant(self, value: Any) -> int:
        slot = self.new_slot()
        if self.runs_again is None:
            self.constants[slot] = value
        return slot

    def add(self, step: Step) -> None:
        self.has_acted |= step.has_effect
        if step.check and self.has_acted:
            self.give_up(f"what follows a write depends on the values at line {step.line}")
        if len(self.steps) == LONGEST:
            self.give_up(f"it takes more than {LONGEST} steps")
        else:
            self.steps.append(step)
        self.is_empty = False

    def give_up(self, reason: str) -> None:
        self.runs_again = self.runs_again or reason
        self.constants.clear()

    def trim(self, replan: Callable[[Segment], Any] | None) -> None:
        """Drops the views that nothing reads, and with `replan` such results of kernels too.

        While the body ran, it could not be known which of its variables it would read again.
        """
        needed, kept = {*self._result_slots()}, []
        for step in reversed(self.steps):
            used = [i for i, slot in enumerate(step.results) if slot in needed]
            segment = step.segment
            is_idle = step.kind is Kind.VIEW or (segment and not segment.has_out)
            if is_idle and not used and not step.check:
                continue
            if replan and segment and 0 < len(used) < len(step.results):
                results = tuple(segment.tape.results[i] for i in used)
                tape = segment.tape._replace(results=results, gives_tuple=len(used) > 1)
                segment = segment._replace(tape=tape)
                slots = tuple(step.results[i] for i in used)
                step = step._replace(function=replan(segment), results=slots, segment=segment)
            needed.update(step.operands)
            kept.append(step)
        self.steps = kept[::-1]

    def replay(self) -> Callable[[Sequence[Any]], Any]:
        """Gives a function of a call's values. It is generated, since a step is often tiny."""
        names = {f"v{slot}": value for slot, value in self.constants.items()}
        names |= {"MISSED": MISSED, "leaves": trees.leaves}
        last_use = {s: i for i, step in enumerate(self.steps) for s in step.results + step.operands}
        lasting = {*self.constants, *self._result_slots()}
        # Until it has had an effect, an error is left for the body to raise, or to catch.
        first_effect = next((i for i, step in enumerate(self.steps) if step.has_effect), None)
        tried, committed = ["pass"], list[str]()
        for number, step in enumerate(self.steps):
            names[f"f{number}"] = step.function
            if step.check:
                names[f"describe{number}"], names[f"expected{number}"] = step.check
            dead = [s for s in {*step.operands, *step.results} - lasting if last_use[s] == number]
            lines = tried if first_effect is None or number < first_effect else committed
            lines += [*_statements(number, step), *(f"del v{slot}" for slot in dead)]
        function = define(
            "replay",
            ["values"],
            f"[{_listed(range(self.arguments))}] = values[:{self.arguments}]",
            "try:",
            *(f"    {line}" for line in tried),
            "except Exception: return MISSED",
            *committed,
            f"return {self._returned(names)}",
            **names,
        )
        return function.__globals__.pop("replay")  # a cycle would keep its constants alive

    def _result_slots(self) -> list[int]:
        return [leaf for leaf in trees.leaves(self.result) if type(leaf) is Slot]

    def _returned(self, names: dict[str, Any]) -> str:
        def expression(tree: Any) -> str:
            if type(tree) is Slot:
                return f"v{int(tree)}"
            name, items = f"part{len(names)}", trees.items_of(tree)
            names[name] = tree
            if items is None:
                return name
            listed = "".join(f"{expression(item)}, " for item in items)
            if type(tree) is dict:
                return f"dict(zip({name}, ({listed})))"
            names[name] = getattr(type(tree), "_make", type(tree))
            return f"{name}({listed})" if type(tree) is slice else f"{name}(({listed}))"

        return expression(self.result)


class Slot(int):
    """Marks where in a script's result the value of a slot goes."""


def _statements(number: int, step: Step) -> list[str]:
    if step.segment:
        count = len(step.segment.tape.arguments)
        out = f"({_listed(step.operands[count:])})" if step.segment.has_out else "None"
        call = f"f{number}(({_listed(step.operands[:count])} True, {out}))"
        results = ", ".join(f"v{slot}" for slot in step.results)
        return [f"{results} = {call}" if results else call]
    call = f"f{number}({_listed(step.operands)})"
    is_single = len(step.results) == 1 and not step.is_tree
    result = f"v{step.results[0]}" if is_single else "result"
    lines = [f"{result} = {call}"]
    if step.check:
        lines.append(f"if describe{number}({result}) != expected{number}: return MISSED")
    if step.results and not is_single:
        lines.append(f"[{_listed(step.results)}] = leaves(result); del result")
    return lines


def _listed(slots: Sequence[int]) -> str:
    return "".join(f"v{slot}, " for slot in slots)
