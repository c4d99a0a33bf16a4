"""Runs a formula on stand-ins, and turns whatever goes wrong into an error that names the line."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from traceback import walk_tb
from types import CodeType, FrameType
from typing import Any, NamedTuple

from ..definition import Argument
from . import bytecode, leftovers
from .recorder import NeedsValues, Questions, Recorder
from .substitutes import is_of_library
from .surroundings import is_ours
from .symbols import Symbol
from .tape import Tape, at_line

# The folder of the package, with a separator after it.
OURS = str(Path(__file__).parents[1] / "_")[:-1]
MISTAKES = (TypeError, ValueError, AttributeError, IndexError, OverflowError)
Trace = tuple[Tape, list[Any]]  # with the numbers that the body read


class Subject(NamedTuple):
    """What is traced. `body` is called as ``body(recorder, arguments)``."""

    name: str
    code: CodeType  # of the user's function
    arguments: tuple[Argument, ...]
    body: Callable[[Recorder, Sequence[Any]], Any]
    is_pure: bool  # all that it calls is among the `helpers`, and it can run any number of times
    helpers: Mapping[CodeType, int]  # with the line of the formula that leads to each
    compute: Callable[[Tape, list[Any]], Sequence[Any]] | None  # a tape's results, for this call


def trace(subject: Subject, values: Sequence[Any] | None, questions: Questions) -> Trace:
    while True:
        recorder = Recorder(subject.code, subject.arguments, values, questions, subject.is_pure)
        with suppress(NeedsValues):
            if subject.is_pure:
                return _trace_pure(subject, recorder)
            return _trace_impure(subject, recorder)


def _trace_pure(subject: Subject, recorder: Recorder) -> Trace:
    tape = _run(subject, recorder)
    for helper, line in subject.helpers.items():
        if offence := bytecode.offence(helper):
            raise _refusal(subject, *_described(subject, helper, offence, line))
    return tape, recorder.numbers


def _trace_impure(subject: Subject, recorder: Recorder) -> Trace:
    """The body may call anything and store anything, so each function is seen as it is entered."""

    def on_call(frame: FrameType, event: str, argument: Any) -> None:
        code = frame.f_code
        if code.co_filename.startswith(OURS) or not _is_called_by_formula(frame):
            return
        recorder.substitute.write_back()
        if not is_of_library(frame.f_globals):
            recorder.questions.entered.add(code)
        offence = bytecode.offence(code)
        if offence and _holds_stand_in(frame.f_locals.values()):
            reason, line = _described(subject, code, offence, recorder.line(outermost=True))
            recorder.refuse(reason, line=line)

    before = sys.gettrace()
    try:
        sys.settrace(on_call)
        try:
            tape = _run(subject, recorder)
        finally:
            sys.settrace(before)
            recorder.substitute.write_back()
    except Exception:
        with suppress(*MISTAKES):
            _replace_stand_ins(subject, recorder)
        raise
    _replace_stand_ins(subject, recorder)
    if any(reference() is not None for reference in recorder.symbols):
        reason = "it stores a value where that cannot be filled in; return the value instead"
        raise _refusal(subject, reason, bytecode.last_line(subject.code))
    return tape, recorder.numbers


def _run(subject: Subject, recorder: Recorder) -> Tape:
    name, code, arguments = subject.name, subject.code, subject.arguments
    try:
        y = subject.body(recorder, [*map(recorder.argument, range(len(arguments)))])
        results = tuple(map(recorder.slot, y if type(y) is tuple and y else [y]))
    except MISTAKES as error:
        # The innermost line in the formula's file is the most likely to be the user's mistake.
        frames = walk_tb(error.__traceback__)
        lines = [line for frame, line in frames if frame.f_code.co_filename == code.co_filename]
        cause, line = recorder.refusal or (error, None)
        line = line or (lines[-1] if lines else bytecode.last_line(code))
        raise at_line(cause, name, code.co_filename, line) from None
    if recorder.refusal:
        cause, line = recorder.refusal
        raise at_line(cause, name, code.co_filename, line or bytecode.last_line(code))
    operations = tuple(recorder.operations)
    return Tape(name, code.co_filename, arguments, operations, results, type(y) is tuple)


def _replace_stand_ins(subject: Subject, recorder: Recorder) -> None:
    """Any stand-in that outlives the body has been stored, and gives way to its value."""
    stale = [symbol for reference in recorder.symbols if (symbol := reference()) is not None]
    if not stale or subject.compute is None or recorder.values is None:
        return
    slots = [symbol.slot for symbol in stale]
    by_slot = dict(enumerate(recorder.values))
    if computed := tuple(dict.fromkeys(slot for slot in slots if slot not in by_slot)):
        path, operations = subject.code.co_filename, tuple(recorder.operations)
        tape = Tape(subject.name, path, subject.arguments, operations, computed, True)
        by_slot |= dict(zip(computed, subject.compute(tape, recorder.numbers), strict=True))
    leftovers.replace(stale, {id(symbol): by_slot[symbol.slot] for symbol in stale})


def _is_called_by_formula(frame: Any) -> bool:
    """Otherwise it is one that we generated, or a library's that we called."""
    while not is_ours(frame.f_globals):
        frame = frame.f_back
    return frame.f_code.co_name == "_call_body"


def _holds_stand_in(values: Any) -> bool:
    for value in values:
        items = value.values() if type(value) is dict else value
        is_collection = type(value) in (tuple, list, dict)
        if type(value) is Symbol or (is_collection and Symbol in map(type, items)):
            return True
    return False


def _described(
    subject: Subject, code: CodeType, offence: bytecode.Offence, calling_line: int
) -> tuple[str, int]:
    if code is subject.code:
        return offence
    return f"in {code.co_name}, at line {offence.line}: {offence.reason}", calling_line


def _refusal(subject: Subject, reason: str, line: int) -> Exception:
    return at_line(TypeError(reason), subject.name, subject.code.co_filename, line)
