"""Finds, for each call of a formula, what was recorded of a call like it, or else records it."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ..arrays.kinds import is_scalar, is_sparse
from ..arrays.tensors import is_tensor
from ..calls import plans
from ..containers.bound import Arguments
from ..containers.dynamo import formula_plan
from ..containers.lazy import is_dask
from ..dispatch import Op, Rules
from ..targets.job import Plan, Values
from . import tensors, trees
from .attributes import are_plain
from .formula import signature_of
from .libraries import has_own_rules
from .playback import play
from .recorder import Questions
from .replay import Sample
from .routes import Routes
from .script import MISSED
from .surroundings import cannot_change, is_array
from .symbols import Symbol
from .tracing import Recording, StandInsFailed

if TYPE_CHECKING:
    from .fused import Fused

MOST_VERSIONS = 256  # that one plan keeps
MOST_PATHS = 4  # through the body, that are kept for calls that differ only in their values
# Recording a step takes as long as NumPy does over so many elements.
WORTH_RECORDING = 100_000


class Entry(Op):
    """Binds a call's arguments. Its plans choose a version of the formula, and run that."""

    def __new__(cls, fused: Fused) -> Any:
        return super().__new__(cls, *cls._declaration(fused))

    def __init__(self, fused: Fused) -> None:
        super().__init__(*self._declaration(fused))
        self.fused = fused
        self._key = self.func.__globals__["op_"] = Key(self)

    @staticmethod
    def _declaration(fused: Fused) -> Any:
        rules = Rules(tuple(argument.name for argument in fused.arguments), NotImplemented)
        return fused.__name__, None, signature_of(fused.arguments), rules

    def planned(self, values: Values, settings: plans.Settings) -> Plan:
        return self._key.planned(values, settings)


class Key:
    """Stands for an entry in the cache of plans, which must not keep a dropped formula alive."""

    def __init__(self, entry: Entry) -> None:
        self.entry: Any = weakref.proxy(entry, lambda _: plans.forget(self))

    def refuse(self, unknown: Mapping[str, Any]) -> None:
        self.entry.refuse(unknown)

    def planned(self, values: Values, settings: plans.Settings) -> Plan:
        return plans.planned(Key._plan, self, values, settings)

    def _plan(self, values: Values, *settings: Any) -> Plan:
        chooser = Chooser(self.entry.fused, values, settings)
        if any(type(value) is Symbol for value in values):
            return chooser.inline
        return formula_plan(self.entry, values, settings, chooser.run)


class Chooser:
    """Serves the calls that have one fingerprint. It holds the formula weakly, and no argument."""

    def __init__(self, fused: Fused, values: Values, settings: plans.Settings) -> None:
        self._runs: dict[Hashable, Plan] = {}  # by the answers to the questions
        runs = self._runs  # which hold the arrays that the formula reads by name
        self._fused = cast("Fused", weakref.proxy(fused, lambda _: runs.clear()))
        self._settings = settings
        self._count = len(fused.arguments)
        arguments = values[: self._count]
        self._questions = Questions()
        for position, (own, value) in enumerate(zip(fused.arguments, arguments, strict=True)):
            if fused.is_setting(value) or own.name in fused.setting_names:
                self._questions.values.add(position)
        tensor_places = [i for i, x in enumerate(arguments) if is_tensor(x)]
        self._tensors = tensors.Describer(tensor_places) if tensor_places else None
        self._varying: list[int] = []  # the positions of the settings that each call looks at
        self._typed: list[int] = []  # of the arguments whose types it does
        # And of those whose very layouts it does, each with the function that describes it.
        self._laid_out: dict[int, Callable[[Any], Any]] = {}
        self._minds_modes = self._minds_identities = False
        self._ask: Callable[[Values], tuple[Any, ...]] = self._answers
        self._epoch = -1  # of the surroundings in which the runs hold
        self._only: Plan | None = None  # the run, if there is nothing to ask

    def run(self, values: Values) -> Any:
        if self._epoch != self._fused.epoch:
            self._epoch, self._only = self._fused.epoch, None
            self._runs.clear()
        run = self._only or self._runs.get(self._ask(values)) or self._record
        return run(values)

    def inline(self, values: Values) -> Any:
        """Runs the body within another formula that is being recorded."""
        fused = self._fused
        arguments, out, options = self._spelled_out(values)
        recorder = next(value.recorder_ for value in values if type(value) is Symbol)
        if not recorder.is_open or out is not None or options.keys() - {"target"}:
            keywords = {"out": out, **options} if out is not None else options
            return recorder.library(partial(fused.call_with, **keywords), arguments)
        return recorder.returned(fused.body(recorder, arguments))

    def recording(self, values: Values, is_one_tape: bool = False) -> Recording:
        fused = self._fused
        routes = self._segment_routes()
        return fused.traced(values[: self._count], self._questions, routes.for_segment, is_one_tape)

    def _segment_routes(self) -> Routes:
        fused = self._fused
        fields = {"has_function": fused.has_function, "follows_numpy": fused.follows_numpy}
        return Routes.of_segments(fused.formula.__code__, self._settings[-1], **fields)

    def _spelled_out(self, values: Values) -> Any:
        return self._fused.as_op().spelled_out(values, self._settings)

    def _answers(self, values: Values) -> tuple[Any, ...]:
        answers: list[Any] = [self._tensors.facts(values)] if self._tensors else []
        for position in self._varying:
            answers.append(repr(values[position]))
        for position, describe in self._laid_out.items():
            answers.append(describe(values[position]))
        for position in self._typed:
            sample = Sample.of(values[position])
            answers += sample.dtype, sample.shape if self._questions.sizes else len(sample.shape)
        if self._questions.places:
            answers += [(x.device, x.requires_grad) for x in values if is_tensor(x)]
        if self._minds_modes or self._questions.places:
            answers.append(tensors.modes())
        if self._minds_identities:
            identities = [id(x) if is_array(x) else 0 for x in values[: self._count]]
            answers += map(identities.index, identities)
        return tuple(answers)

    def _note_questions(self, recording: Recording, arguments: Arguments) -> None:
        compiled_in, fused = self._questions.values, self._fused
        if recording.tape is None:
            data = (i for i, x in enumerate(arguments) if i not in compiled_in or type(x) is dict)
            self._laid_out = {
                i: trees.tensor_description if is_tensor(arguments[i]) else trees.description
                for i in data
                if not is_scalar(arguments[i])
            }
            self._minds_modes |= "torch" in sys.modules and not recording.script.is_on_host
        elif self._tensors:
            self._tensors.note(recording.tape, arguments)
        # The fingerprint already tells None, True and False apart.
        settings = (i for i in compiled_in if not isinstance(arguments[i], bool | None))
        self._varying = [
            i
            for i in settings
            if cannot_change(arguments[i]) or type(arguments[i]) in (list, tuple)
        ]
        if self._questions.types:
            known = {*compiled_in, *self._laid_out}
            self._typed = [
                i for i, x in enumerate(arguments) if i not in known and not is_scalar(x)
            ]
        self._minds_identities = fused.surroundings.compares_identities
        others = self._varying or self._typed or self._laid_out or self._minds_identities
        others = others or self._questions.places
        self._ask = self._tensors.facts if self._tensors and not others else self._answers

    def _record(self, values: Values, paths: list[Any] | None = None) -> Any:
        """Makes a call by running the body, and keeps what serves later calls."""
        fused, arguments = self._fused, values[: self._count]
        is_repeatable = fused.is_repeatable(arguments)
        routes = Routes(
            fused.formula.__code__,
            self._settings,
            self._spelled_out,
            fused.has_function,
            fused.follows_numpy,
            # Unlike the method, it holds the formula weakly.
            repeat=(lambda given: fused.undecorated(given)) if is_repeatable else None,
        )
        undecorated = partial(routes.with_keywords, fused.__name__, lambda x: fused.undecorated(x))
        if fused.is_better_undecorated(arguments):
            return undecorated()(values)
        containers = [*filter(has_own_rules, arguments)]
        is_one_tape = any(map(is_sparse, arguments)) or (bool(containers) and is_repeatable)
        is_one_tape &= not all(map(is_dask, containers)) or not containers
        is_one_tape |= bool(containers) and not fused.has_function
        recordings: list[Recording] = []

        def record(_: Arguments) -> Any:
            recordings.append(self.recording(values, is_one_tape))
            if recordings[0].tape is not None:
                raise OneTape
            return recordings[0].result

        try:
            result = routes.with_keywords(fused.__name__, record)(values)
        except OneTape:
            return self._run_tape(recordings[0], routes, values)
        except (TypeError, ValueError) as refusal:
            if not (is_one_tape and is_repeatable and fused.has_function) or fused.is_strict:
                raise
            return undecorated(partial(_raise, refusal))(values)
        except StandInsFailed as failure:
            error = failure.__cause__
        else:
            self._keep_script(recordings[0], routes, values, paths)
            return result
        assert isinstance(error, Exception)
        if not fused.has_function or fused.is_strict:
            raise error
        return undecorated(partial(_raise, error), Exception)(values)

    def _run_tape(self, recording: Recording, routes: Routes, values: Values) -> Any:
        assert recording.tape is not None
        routes.has_seen_numpy_types = self._questions.dtypes
        if not self._fused.is_repeatable(values[: self._count]):
            routes.repeat = None  # the run has shown that it calls code which may act
        if recording.script.runs_again and self._is_left_to_library(recording, values):
            self._keep(recording._replace(tape=None), self._by_library(), values)
            if not any(operation.name == "variable" for operation in recording.tape.operations):
                function = _quietly(partial(play, recording.tape, recording.numbers))
                return routes.with_keywords(self._fused.__name__, function)(values)
        run = routes.planned(recording.tape, recording.numbers, values)
        if not recording.script.runs_again:
            answers = self._keep(recording, run, values)
            self._only = None if answers else run
        return run(values)

    def _keep_script(
        self,
        recording: Recording,
        routes: Routes,
        values: Values,
        paths: list[Any] | None,
    ) -> None:
        fused, script, paths = self._fused, recording.script, paths or []
        target = self._settings[-1]
        if script.runs_again or len(paths) == MOST_PATHS:
            if self._is_left_to_library(recording, values):
                self._keep(recording, self._by_library(), values)
            return
        # On a GPU a kernel's other results can change the order of its sums.
        can_trim = script.is_on_host and target != "cuda"
        script.trim(partial(self._segment_routes().for_segment, values=None) if can_trim else None)
        paths.insert(0, script.replay())

        def replay(values: Values) -> Any:
            for path in paths:
                result = path(values)
                if result is not MISSED:
                    return result
            return self._record(values, paths)

        _, out, options = self._spelled_out(values)
        if out is None and not options:
            self._keep(recording, replay, values)
        else:
            replayed, again = partial(_replayed, paths), partial(self._record, paths=paths)
            run = routes.with_keywords(fused.__name__, replayed, again, Missed)
            self._keep(recording, run, values)

    def _is_left_to_library(self, recording: Recording, values: Values) -> bool:
        """Tells if a body that must run in each call has too little work to repay recording it."""
        fused, (arguments, out, options) = self._fused, self._spelled_out(values)
        is_small = recording.elements_for_each_step < WORTH_RECORDING
        others = (x for x in arguments if not (is_tensor(x) and are_plain([x])))
        is_plain = out is None and not options and all(map(fused.is_for_numpy, others))
        return is_small and is_plain and fused.has_function and not fused.is_strict

    def _by_library(self) -> Plan:
        fused, count = self._fused, self._count
        function = _quietly(lambda arguments: fused.undecorated(arguments))
        return lambda values: function(values[:count])

    def _keep(self, recording: Recording, run: Plan, values: Values) -> tuple[Any, ...]:
        if len(self._runs) >= MOST_VERSIONS:
            self._runs.clear()
        self._note_questions(recording, values[: self._count])
        answers = self._ask(values)
        self._runs[answers] = run
        return answers


def _quietly(function: Callable[[Arguments], Any]) -> Callable[[Arguments], Any]:
    """Has NumPy warn of no overflow or the like, as no kernel does."""
    return np.errstate(all="ignore")(function)


def _replayed(paths: list[Any], arguments: Arguments) -> Any:
    """Serves a call with an op's keywords, which are applied to its results afterwards."""
    for path in paths:
        result = path(arguments)
        if result is not MISSED:
            return result
    raise Missed


class Missed(Exception):
    """The call goes a way that has not been recorded."""


class OneTape(Exception):
    """The formula is one op, which takes the call's keywords itself."""


def _raise(error: Exception, values: Values) -> Any:
    raise error
