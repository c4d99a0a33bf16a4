"""Runs a tape as its arrays' own library would: by kernels, or else by the library itself."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from operator import methodcaller
from types import CodeType
from typing import Any

from ..arrays.kinds import is_plain, is_sparse
from ..arrays.tensors import is_tensor, needs_grad
from ..calls import checks, plans
from ..calls.jobs import as_result, as_tuple, is_huge
from ..containers.bound import Arguments, Options
from ..containers.lazy import is_dask
from ..containers.tables import is_table
from ..containers.torch import to_numpy
from ..targets.choice import target
from ..targets.job import Plan, Values
from . import halves, tensors
from .formula import Version, version_of
from .libraries import agreement_of, has_own_rules
from .playback import play
from .script import Segment
from .tape import IDENTITY, Tape, at_line

MOST_TAPES = 1024  # whose numbers are remembered
CANNOT_TAKE = (TypeError, AttributeError, RuntimeError)  # as libraries refuse an array

# The numbers that each tape first read, or None for one that has changed since. They are kept by
# code and not by function, since a loop may make a new lambda over each new number.
_first_numbers: dict[Hashable, list[Any]] = {}


@dataclass
class Routes:
    """The ways to run the tapes of one formula."""

    code: CodeType
    settings: plans.Settings
    spelled_out: Callable[
        [Values], tuple[Arguments, Any, Options]
    ]  # the arguments, out and options
    has_function: bool = True  # else it is a gradient, which no library could compute
    follows_numpy: bool = False
    # The function on a call's arguments, if it can run once more. Else only its tape can.
    repeat: Callable[[Arguments], Any] | None = None
    has_seen_numpy_types: bool = False
    as_numpy: bool = False  # the function cannot take its tensors, so it has NumPy's meaning

    @classmethod
    def of_segments(cls, code: CodeType, target: str | None, **fields: Any) -> Routes:
        options = {} if target is None else {"target": target}
        _, settings = version_of(IDENTITY, ()).gathered((), None, options)
        return cls(code, settings, lambda values: (values[:-2], values[-1], options), **fields)

    def for_segment(self, segment: Segment, values: Values | None) -> Plan:
        """Its plan serves any arrays of these classes and types. Without any, they are NumPy's."""
        tape, numbers = segment.tape, segment.numbers
        is_left = any(has_own_rules(x) and not (is_dask(x) or is_sparse(x)) for x in values or ())
        if is_left and self.has_function:  # a later step could see what lies under a mask
            return self.with_keywords(tape.name, partial(play, tape, numbers))
        routes = replace(self, as_numpy=True) if segment.as_numpy else self
        if segment.joined and values:
            run = halves.plan(segment, values, partial(routes.planned, is_exact=False))
        else:
            run = routes.planned(tape, numbers, values, is_exact=False)
        return self._minding_huge_integers(segment, run)

    def _minding_huge_integers(self, segment: Segment, run: Plan) -> Plan:
        """A Python integer that is data, such as a dict's item, may outgrow a kernel's 64 bits."""
        places = [i for i, x in enumerate(segment.samples) if x.is_weak and x.dtype.kind == "i"]
        if not places:
            return run
        function = partial(play, segment.tape, segment.numbers)
        by_library = self.with_keywords(segment.tape.name, function)

        def checked(values: Values) -> Any:
            for i in places:
                if is_huge(values[i]):
                    return with_huge_integers(values)
            return run(values)

        def with_huge_integers(values: Values) -> Any:
            if self.has_function:
                return by_library(values)
            return run(tuple(float(x) if is_huge(x) else x for x in values))

        return checked

    def planned(
        self, tape: Tape, numbers: list[Any], values: Values | None, is_exact: bool = True
    ) -> Plan:
        """If it `is_exact`, the plan need only serve calls with the same fingerprint."""
        arguments = (values or ())[: len(tape.arguments)]
        exact = values if is_exact else None
        if values and not self.follows_numpy:
            if any(map(has_own_rules, arguments)):
                return self._on_containers(tape, numbers, values)
            if any(map(is_tensor, arguments)):
                return self._on_tensors(tape, numbers, values, exact)
        return self._of_version(*version_for(self.code, tape, numbers), exact)

    def with_keywords(
        self,
        name: str,
        function: Callable[[Arguments], Any],
        otherwise: Plan | None = None,
        errors: Any = CANNOT_TAKE,
    ) -> Plan:
        """Calls ``function(arguments)``, or `otherwise` if that cannot take them."""

        def run(values: Values) -> Any:
            arguments, out, given = self.spelled_out(values)
            options = dict(given)
            try:
                with target(options.pop("target")) if "target" in options else nullcontext():
                    y = function(arguments)
            except errors:
                if otherwise is None:
                    raise
            else:
                return y if out is None and not options else _stored(name, y, out, options)
            return otherwise(values)

        return run

    def _on_tensors(
        self, tape: Tape, numbers: list[Any], values: Values, exact: Values | None
    ) -> Plan:
        translation = tensors.translated(tape, numbers, values, self.as_numpy)
        chosen = translation or tensors.Translation(tape, numbers)
        run = self._of_version(*version_for(self.code, chosen.tape, chosen.numbers), exact)
        if not self.has_function:
            return run
        constant = tensors.constant_results(tape, {i for i in tape.read() if needs_grad(values[i])})
        if constant:
            run = partial(_converting, methodcaller("detach"), run, constant)
        if chosen.as_arrays and values[-1] is None:
            run = partial(_converting, _as_array, run, chosen.as_arrays)
        # A stand-in's dtype may be NumPy's, where the undecorated function would see PyTorch's.
        is_misinformed = chosen.follows_pytorch and self.has_seen_numpy_types
        if translation is None or (is_misinformed and self.repeat):
            return self._by_library_if_able(tape, numbers, run)
        return run

    def _by_library_if_able(self, tape: Tape, numbers: list[Any], fused_run: Plan) -> Plan:
        """Once the library has failed to take the tensors, it is not tried again."""
        run: Plan

        def give_up(values: Values) -> Any:
            nonlocal run
            run = fused_run
            return run(values)

        function = self.repeat or partial(play, tape, numbers)
        run = self.with_keywords(tape.name, function, give_up, (*CANNOT_TAKE, ValueError))
        return lambda values: run(values)

    def _on_containers(self, tape: Tape, numbers: list[Any], values: Values) -> Plan:
        version, passed = version_for(self.code, tape, numbers)
        agreement, count, read = agreement_of(version), len(tape.arguments), version.formula.read
        fused_run = self._of_version(version, passed, None)

        def arguments(values: Values) -> list[Any]:
            return [values[i] if i in read else None for i in range(count)] + passed

        if not self.has_function:
            if operation := agreement.misread(arguments(values)):
                reason = "this means something else on such arrays; pass NumPy's for a gradient"
                raise at_line(TypeError(reason), tape.name, tape.path, operation.line)
            return fused_run
        agrees = agreement.rule_for(arguments(values))
        function = self.repeat or partial(play, tape, numbers)
        plain_run = self.with_keywords(tape.name, function, fused_run)
        _, out, options = version.spelled_out((*arguments(values), *values[count:]), self.settings)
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

    def _of_version(self, version: Version, passed: list[Any], exact: Values | None) -> Plan:
        """Calls a version with the numbers, and with None for each argument that it never reads."""
        count = len(version.formula.tape.arguments)
        unread = [i for i in range(count) if i not in version.formula.read]
        if exact and not passed and all(isinstance(exact[i], bool | None) for i in unread):
            return version.planned(exact, self.settings)
        run = version.runner(self.settings)

        def adapted(values: Values) -> Any:
            given = [*values[:count], *passed, *values[count:]]
            for i in unread:
                given[i] = None
            return run(tuple(given))

        return adapted if passed or unread else run


def version_for(code: CodeType, tape: Tape, numbers: Sequence[Any]) -> tuple[Version, list[Any]]:
    """Gives the op for a tape, and the numbers to pass to it: those that have ever changed."""
    if len(_first_numbers) >= MOST_TAPES:
        _first_numbers.clear()
    first = _first_numbers.setdefault((code, tape.operations, len(numbers)), [*numbers])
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


def _as_array(tensor: Any) -> Any:
    return as_result(to_numpy("fuse", tensor))


def _converting(
    convert: Callable[[Any], Any], run: Plan, positions: Sequence[int], values: Values
) -> Any:
    y = run(values)
    results = [*as_tuple(y)]
    for i in positions:
        results[i] = convert(results[i])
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
