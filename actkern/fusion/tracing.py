"""Runs a formula on stand-ins, and turns whatever goes wrong into an error that names the line."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from traceback import walk_tb
from types import CodeType
from typing import Any, NamedTuple

from ..definition import Argument
from . import bytecode
from .recorder import NeedsValues, Questions, Recorder
from .substitutes import Substitutes
from .tape import Tape, at_line


class Subject(NamedTuple):
    """What is traced. `body` is called as ``body(recorder, substitute, arguments)``."""

    name: str
    code: CodeType  # of the user's function
    arguments: tuple[Argument, ...]
    body: Callable[[Recorder, Substitutes, Sequence[Any]], Any]


def trace(
    subject: Subject,
    values: Sequence[Any] | None,
    questions: Questions,
    helpers: Mapping[CodeType, int],
) -> tuple[Tape, list[Any]]:
    """With the numbers that it reads. `helpers` are the known callees, by the calling line."""
    while True:
        with suppress(NeedsValues):
            return _attempt(subject, values, questions, helpers)


def _attempt(
    subject: Subject,
    values: Sequence[Any] | None,
    questions: Questions,
    helpers: Mapping[CodeType, int],
) -> tuple[Tape, list[Any]]:
    name, code, arguments, body = subject
    recorder, path = Recorder(code, arguments, values, questions), code.co_filename
    try:
        y = body(recorder, Substitutes(), [*map(recorder.argument, range(len(arguments)))])
        results = tuple(map(recorder.slot, y if type(y) is tuple and y else [y]))
    except (TypeError, ValueError, AttributeError, IndexError, OverflowError) as error:
        # The innermost line in the formula's file is the most likely to be the user's mistake.
        frames = walk_tb(error.__traceback__)
        lines = [line for frame, line in frames if frame.f_code.co_filename == path]
        cause = recorder.refusal[0] if recorder.refusal else error
        raise at_line(cause, name, path, lines[-1] if lines else bytecode.last_line(code)) from None
    for helper, calling_line in (recorder.helpers | {**helpers}).items():
        if offence := bytecode.offence(helper):
            reason, line = offence
            if helper is not code:
                reason, line = f"in {helper.co_name}, at line {line}: {reason}", calling_line
            raise at_line(TypeError(reason), name, path, line)
    if recorder.refusal:
        raise at_line(recorder.refusal[0], name, path, recorder.refusal[1])
    tape = Tape(name, path, arguments, tuple(recorder.operations), results, type(y) is tuple)
    return tape, recorder.numbers
