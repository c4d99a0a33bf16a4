"""Walks a body's history in reverse, and records the work that gives its gradients.

That work joins the same script, so it is fused and replayed as the body's own is.
"""

from collections import defaultdict
from functools import reduce
from typing import Any

import numpy as np

from . import step_rules, trees
from .graph import ordered
from .history import Call, Computation, History
from .recorder import Recorder
from .script import Kind, Step
from .step_rules import Pullback
from .tape import Operation
from .values import Value, ancestry, form_of


class BackwardPass:
    def __init__(self, recorder: Recorder, history: History) -> None:
        self._recorder, self._history = recorder, history
        self._terms: dict[Value, list[Value]] = defaultdict(list)  # of each value's gradient
        self._parts: dict[Value, list[tuple[Any, Value]]] = defaultdict(list)  # an index and a dy

    def run(self, results: list[Value], seeds: list[Value], gives_value: bool) -> Value | None:
        """If it `gives_value`, that of the one result comes from the kernel of its gradient."""
        recorder, steps = self._recorder, self._history.steps
        if recorder.is_one_tape:  # its variables are marked already, and nothing becomes real
            ys, marked = results, {variable: variable for variable in self._history.sources}
        else:
            ys, marked = self._marked(
                self._history.computation(results), len(steps), recorder.count
            )
        value = recorder.derived("scalar", *ys) if gives_value else None
        slopes = self._pass_on(ys, seeds, marked)
        if steps:
            recorder.workspace.compute([*filter(None, [value]), *slopes])
        for position, step in reversed([*enumerate(steps)]):
            if not any(y in self._terms or y in self._parts for y in step.results):
                continue
            if isinstance(step, Call):
                self._through_call(step, position)
            else:
                self._through_computation(step, position)
        recorder.line_outside_body = 0
        return value

    def gradients(self, variables: Any) -> Any:
        """Gives a tree like that of the variables, with None for each leaf that is not one."""
        return trees.mapped(lambda x: self._gradient(x) if type(x) is Value else None, variables)

    def _gradient(self, variable: Value) -> Value:
        total = self._total(variable)
        if total is not None:
            return total
        recorder = self._recorder
        marked = recorder.derived("variable", self._history.sources[variable], mark=recorder.count)
        return recorder.derived("full_like", marked, Value(0), dtype=None)

    def _through_computation(self, step: Computation, position: int) -> None:
        self._recorder.line_outside_body = step.recipes[step.results[-1]].operation.line
        dys = {y: dy for y in step.results if (dy := self._total(y))}
        # The marks are alike in each round of a loop, so that its kernels are too.
        ys, marked = self._marked(step._replace(results=[*dys]), position, first_mark=-(2**20))
        # A later step may have left some elements unused, whose slopes must then not count.
        slopes = self._pass_on(ys, [*dys.values()], marked, is_guarded=True)
        self._recorder.workspace.compute(slopes)

    def _marked(
        self, step: Computation, position: int, first_mark: int
    ) -> tuple[list[Value], dict[Value, Value]]:
        """Records the work again, on marked inputs. Gives its results, and each input's mark.

        No stand-in holds a copy, so none becomes real before the gradients that read it.
        """
        recorder, history = self._recorder, self._history

        def carriers(value: Value) -> list[Value]:
            recipe = step.recipes.get(value)
            return history.carriers(recipe.operation.name, recipe.operands) if recipe else []

        on_the_way = ordered([y for y in step.results if y in history.moving], carriers)
        inputs = [value for value in on_the_way if value not in step.recipes]
        operands = step.operands
        copies = {x: x for x in operands}
        for mark, x in enumerate([x for x in operands if x in history.moving], first_mark):
            copies[x] = recorder.derived("variable", history.sources.get(x, x), mark=mark)
        history.check_intact(position, ancestry(copies.values()))
        needed = {*ordered(step.results, step.below)}
        for value, (operation, below) in step.recipes.items():
            if value in needed:
                copies[value] = recorder.pending(operation, [x and copies[x] for x in below])
        return [copies[y] for y in step.results], {x: copies[x] for x in inputs}

    def _pass_on(
        self, ys: list[Value], dys: list[Value], marked: dict[Value, Value], **options: Any
    ) -> list[Value]:
        operands = *ys, *dys, *marked.values()
        slopes = [
            self._recorder.derived("gradient", *operands, results=len(ys), index=i, **options)
            for i in range(len(marked))
        ]
        for x, slope in zip(marked, slopes, strict=True):
            self._terms[x].append(slope)
        return slopes

    def _through_call(self, call: Call, position: int) -> None:
        recorder, history = self._recorder, self._history
        recorder.line_outside_body = call.line
        history.check_intact(position, call.operands)
        dys = [y and self._total(y) for y in call.results]
        if step_rules.is_indexing(call):
            (array, index), (dy,) = call.arguments, dys
            assert dy is not None
            self._parts[array].append((index, dy))
            return
        recorder.workspace.compute([*filter(None, dys)])
        pullbacks = step_rules.pullbacks(call, dys, history.moving)
        if pullbacks is None:
            recorder.refuse(f"{call.name} has no gradient here", line=call.line)
        for pullback in pullbacks:
            self._apply(call.name, pullback)

    def _apply(self, name: str, pullback: Pullback) -> None:
        workspace, (targets, function, operands, is_view) = self._recorder.workspace, pullback
        if any(map(workspace.moves, operands)):  # of a gradient around this one
            self._recorder.refuse(f"the gradient of {name} has no gradient")
        workspace.compute(operands)
        result = function(*[operand.real for operand in operands])
        slots = tuple([workspace.script.new_slot() for _ in targets])
        kind, line = Kind.VIEW if is_view else Kind.LIBRARY, self._recorder.line()
        name = f"gradient of {name}"
        workspace.add(Step(kind, name, line, function, workspace.slots(operands), slots))
        for target, real, slot in zip(targets, trees.leaves(result), slots, strict=True):
            self._terms[target].append(Value(real, slot))

    def _total(self, value: Value) -> Value | None:
        """Gives its whole gradient, in its own type, or None if it was not used."""
        recorder = self._recorder
        if value in self._parts:
            self._apply("getitem", step_rules.scattered(value, self._parts.pop(value)))
        if value not in self._terms:
            return None
        addition = Operation(np.add, (), (), recorder.line())
        total = reduce(lambda a, b: recorder.pending(addition, (a, b)), self._terms.pop(value))
        if total.operation and total.operation.function == "gradient":
            return total
        dtype = form_of(value).sample.dtype
        is_typed = form_of(total).sample.dtype == dtype
        return total if is_typed else recorder.derived("astype", total, dtype=dtype)
