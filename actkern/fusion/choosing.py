"""Chooses, for each call of a formula, the version to run or else the undecorated function."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from ..arrays.kinds import is_plain
from ..arrays.tensors import is_tensor
from ..calls import checks, plans
from ..calls.jobs import as_result, as_tuple, is_huge
from ..containers.dynamo import formula_plan
from ..containers.tables import is_table
from ..containers.torch import to_numpy
from ..definition import Argument, Role
from ..dispatch import Op, Rules
from ..targets.choice import target
from ..targets.job import Plan, Values
from . import tensors
from .formula import Version, signature_of, version_of
from .libraries import agreement_of, has_own_rules
from .playback import play
from .recorder import Questions
from .replay import Sample
from .symbols import Symbol
from .tape import Tape, at_line

if TYPE_CHECKING:
    from .fused import Fused

MOST_VERSIONS = 64  # that one plan keeps
MOST_TAPES = 1024  # whose numbers are remembered
CANNOT_TAKE = (TypeError, AttributeError, RuntimeError)  # as libraries refuse an array
IDENTITY = Tape("formula", "", (Argument("result", Role.OPERAND),), (), (0,), False)

# The numbers that each tape first read, or None for one that has changed since. They are kept by
# code and not by function, since a loop may make a new lambda over each new number.
_first_numbers: dict[Hashable, list[Any]] = {}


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
        self._fused = cast("Fused", weakref.proxy(fused))
        self._settings = settings
        self._count = len(fused.arguments)
        arguments = values[: self._count]
        self._questions = Questions()
        for position, (own, value) in enumerate(zip(fused.arguments, arguments, strict=True)):
            if fused.is_setting(value) or own.name in fused.setting_names:
                self._questions.values.add(position)
        self._has_containers = any(map(has_own_rules, arguments))
        tensor_places = [i for i, x in enumerate(arguments) if is_tensor(x)]
        self._tensors = tensors.Describer(tensor_places) if tensor_places else None
        self._varying: list[int] = []  # the positions of the settings that each call looks at
        self._typed: list[int] = []  # and of the arguments whose types it does
        self._ask: Callable[[Values], tuple[Any, ...]] = self._answers
        self._epoch = -1  # of the surroundings in which the runs hold
        self._runs: dict[Hashable, Plan] = {}  # by the answers to the questions
        self._only: Plan | None = None  # the run, if there is nothing to ask

    def run(self, values: Values) -> Any:
        if self._epoch != self._fused.epoch:
            self._epoch, self._runs, self._only = self._fused.epoch, {}, None
        run = self._only or self._runs.get(self._ask(values)) or self._choose(values)
        return run(values)

    def inline(self, values: Values) -> Any:
        """Runs the body within another formula that is being traced."""
        fused = self._fused
        arguments, out, options = fused.as_op().spelled_out(values, self._settings)
        recorder = next(value.recorder for value in values if type(value) is Symbol)
        if out is not None or options.keys() - {"target"}:
            recorder.refuse(f"{fused.__name__} takes only its own arguments here")
        return recorder.returned(fused.body(recorder, arguments))

    def _answers(self, values: Values) -> tuple[Any, ...]:
        answers: list[Any] = [self._tensors.facts(values)] if self._tensors else []
        for position in self._varying:
            answers.append(repr(values[position]))
        for position in self._typed:
            sample = Sample.of(values[position])
            answers += sample.dtype, sample.shape if self._questions.sizes else len(sample.shape)
        return tuple(answers)

    def _note_questions(self, tape: Tape, arguments: Values) -> None:
        if self._tensors:
            self._tensors.note(tape, arguments)
        compiled_in = self._questions.values
        # The fingerprint already tells None, True and False apart.
        self._varying = [i for i in compiled_in if not isinstance(arguments[i], bool | None)]
        if self._questions.types:
            self._typed = [i for i in range(self._count) if i not in compiled_in]
        if self._tensors and not (self._varying or self._typed):
            self._ask = self._tensors.facts
        else:
            self._ask = self._answers

    def _choose(self, values: Values) -> Plan:
        fused, arguments = self._fused, values[: self._count]
        if fused.is_better_undecorated(arguments):
            return self._undecorated(fused.undecorated)
        is_pure = fused.is_pure(arguments)
        try:
            tape, numbers = fused.traced(arguments, self._questions)
        except (TypeError, ValueError) as refusal:
            has_library = self._has_containers or self._tensors
            if not (has_library and fused.has_function and fused.is_repeatable(arguments)):
                raise
            return self._undecorated(fused.undecorated, partial(_raise, refusal))
        run = self.planned(tape, numbers, values)
        if is_pure:
            if len(self._runs) >= MOST_VERSIONS:
                self._runs.clear()
            self._note_questions(tape, arguments)
            answers = self._ask(values)
            self._runs[answers] = run
            self._only = None if answers else run
        return run

    def planned(self, tape: Tape, numbers: list[Any], values: Values) -> Plan:
        """Gives the run of a tape that has just been traced."""
        fused = self._fused
        if self._has_containers and not fused.follows_numpy:
            return self._on_containers(tape, numbers, values)
        if self._tensors and not fused.follows_numpy:
            return self._on_tensors(tape, numbers, values)
        return self._of_version(*version_for(fused, tape, numbers), values)

    def _on_tensors(self, tape: Tape, numbers: list[Any], values: Values) -> Plan:
        fused = self._fused
        translation = tensors.translated(tape, numbers, values)
        chosen = translation or tensors.Translation(tape, numbers)
        run = self._of_version(*version_for(fused, chosen.tape, chosen.numbers), values)
        if not fused.has_function:
            return run
        if chosen.as_arrays and values[-1] is None:
            run = partial(_with_arrays, run, chosen.as_arrays)
        # A stand-in's dtype is NumPy's, where the undecorated function would see PyTorch's.
        is_misinformed = chosen.follows_pytorch and self._questions.dtypes
        if translation is None or (is_misinformed and fused.is_repeatable(values[: self._count])):
            return self._undecorated_if_able(self._repeater(tape, numbers, values), run)
        return run

    def _undecorated_if_able(self, function: Callable[..., Any], fused_run: Plan) -> Plan:
        """Once the function has failed to take the tensors, it is not tried again."""
        run: Plan

        def give_up(values: Values) -> Any:
            nonlocal run
            run = fused_run
            return run(values)

        run = self._undecorated(function, give_up, (*CANNOT_TAKE, ValueError))
        return lambda values: run(values)

    def _on_containers(self, tape: Tape, numbers: list[Any], values: Values) -> Plan:
        version, passed = version_for(self._fused, tape, numbers)
        agreement, count, read = agreement_of(version), self._count, version.formula.read
        fused_run = self._of_version(version, passed, None)

        def arguments(values: Values) -> list[Any]:
            return [values[i] if i in read else None for i in range(count)] + passed

        if not self._fused.has_function:
            if operation := agreement.misread(arguments(values)):
                reason = "this means something else on such arrays; pass NumPy's for a gradient"
                raise at_line(TypeError(reason), tape.name, tape.path, operation.line)
            return fused_run
        agrees = agreement.rule_for(arguments(values))
        plain_run = self._undecorated(self._repeater(tape, numbers, values), fused_run)
        _, out, options = version.spelled_out((*arguments(values), *values[count:]), self._settings)
        are_tables = {is_table(value) for value in arguments(values) if not is_plain(value)}
        is_direct = are_tables == {True} and out is None and not options
        may_fall_back = agreement.is_of_operators and values[-1] is None

        def run(values: Values) -> Any:
            given = arguments(values)
            if not agrees(given):
                return plain_run(values)
            if is_direct:  # routing would only find out again what they are
                return version.formula.on_containers(version, tuple(given), None, options)
            try:
                return fused_run(values)
            except (TypeError, ValueError):  # as for a dense result, which SciPy's operators give
                if not may_fall_back:
                    raise
            return plain_run(values)

        return run

    def _of_version(self, version: Version, passed: list[Any], values: Values | None) -> Plan:
        """Calls a version with the numbers, and with None for each argument that it never reads."""
        count = self._count
        unread = [i for i in range(count) if i not in version.formula.read]
        if values and not passed and all(isinstance(values[i], bool | None) for i in unread):
            return version.planned(values, self._settings)
        run = version.runner(self._settings)

        def adapted(values: Values) -> Any:
            given = [*values[:count], *passed, *values[count:]]
            for i in unread:
                given[i] = None
            return run(tuple(given))

        return adapted

    def _repeater(self, tape: Tape, numbers: list[Any], values: Values) -> Callable[..., Any]:
        """The body has run. If that may have had an effect, only its tape can run again."""
        fused = self._fused
        if fused.is_repeatable(values[: self._count]):
            return lambda arguments: fused.undecorated(arguments)  # unlike the method, it is weak
        return partial(play, tape, numbers)

    def _undecorated(
        self, function: Callable[..., Any], otherwise: Plan | None = None, errors: Any = CANNOT_TAKE
    ) -> Plan:
        """Calls ``function(arguments)``, or `otherwise` if that cannot take them."""
        fused, settings = self._fused, self._settings

        def run(values: Values) -> Any:
            arguments, out, given = fused.as_op().spelled_out(values, settings)
            options = dict(given)
            try:
                with target(options.pop("target")) if "target" in options else nullcontext():
                    y = function(arguments)
            except errors:
                if otherwise is None:
                    raise
            else:
                return (
                    y if out is None and not options else _stored(fused.__name__, y, out, options)
                )
            return otherwise(values)

        return run


def version_for(fused: Fused, tape: Tape, numbers: Sequence[Any]) -> tuple[Version, list[Any]]:
    """Gives the op for a tape, and the numbers to pass to it: those that have ever changed."""
    if len(_first_numbers) >= MOST_TAPES:
        _first_numbers.clear()
    key = fused.formula.__code__, tape.operations, len(numbers)
    first = _first_numbers.setdefault(key, [*numbers])
    fixed, passed = list[Any](), list[Any]()
    for i, number in enumerate(numbers):
        if not _is_same(first[i], number):
            first[i] = None
        if first[i] is None and not is_huge(number):
            fixed.append(None)
            passed.append(number)
        else:
            fixed.append(number)
    return version_of(tape, fixed), passed


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and repr(a) == repr(b))


def _with_arrays(run: Plan, positions: Sequence[int], values: Values) -> Any:
    y = run(values)
    results = [*as_tuple(y)]
    for i in positions:
        results[i] = as_result(to_numpy("fuse", results[i]))
    return tuple(results) if type(y) is tuple else results[0]


def _stored(name: str, y: Any, out: Any, options: Mapping[str, Any]) -> Any:
    """Applies an op's keywords to what the undecorated function gave."""
    identity, results = version_of(IDENTITY._replace(name=name), ()), as_tuple(y)
    outs = checks.as_outputs(name, out, len(results)) or [None] * len(results)
    if len(results) > 1:  # one may be an argument, which another's `out` is about to change
        results = tuple(identity.apply((result,), None, {}) for result in results)
    pairs = zip(results, outs, strict=True)
    stored = tuple(identity.apply((result,), array, options) for result, array in pairs)
    return stored if type(y) is tuple else stored[0]


def _raise(error: Exception, values: Values) -> Any:
    raise error
