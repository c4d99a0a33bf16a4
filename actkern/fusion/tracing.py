"""Runs a formula on stand-ins, and turns whatever goes wrong into an error that names the line."""

import linecache
import sys
from collections.abc import Mapping
from inspect import Signature
from traceback import walk_stack, walk_tb
from types import CodeType, FunctionType

from . import bytecode
from .surroundings import is_ours
from .symbols import Tape

ALLOWED = "the elementwise ops, act.where, arithmetic, comparisons and numbers"


def trace(formula: FunctionType, signature: Signature, helpers: Mapping[CodeType, int]) -> str:
    """The source of a `scalar` function. `helpers` are the known callees, by the calling line."""
    code, involved, root = formula.__code__, dict(helpers), sys._getframe()

    def note_callers() -> None:
        """Finds the helpers that no name leads to, such as a callable in a list."""
        callers = []
        for frame, line in walk_stack(sys._getframe()):
            if frame is root:
                break
            if not is_ours(frame.f_globals):
                callers.append((frame.f_code, line))
        for caller, _ in callers:
            involved.setdefault(caller, callers[-1][1])

    declared = signature.parameters.values()
    tape = Tape(len(declared), note_callers)
    pairs = [*zip(declared, tape.arguments, strict=True)]
    keywords = {p.name: symbol for p, symbol in pairs if p.kind is p.KEYWORD_ONLY}
    try:
        source = tape.source(formula(*tape.arguments[: len(pairs) - len(keywords)], **keywords))
    except (TypeError, ValueError, AttributeError) as error:
        # The innermost line in the formula's file is the most likely to be the user's mistake.
        frames = walk_tb(error.__traceback__)
        lines = [line for frame, line in frames if frame.f_globals is formula.__globals__]
        kind = ValueError if isinstance(error, ValueError) else TypeError
        raise kind(
            _message(formula, lines[-1] if lines else bytecode.last_line(code), error)
        ) from None
    for helper, calling_line in involved.items():
        if offence := bytecode.offence(helper):
            reason, line = offence
            if helper is not code:
                reason, line = f"in {helper.co_name}, at line {line}: {reason}", calling_line
            raise TypeError(_message(formula, line, reason))
    return source


def _message(formula: FunctionType, line: int, reason: object) -> str:
    path = formula.__code__.co_filename
    text = linecache.getline(path, line).strip()
    place = f"line {line} of {path}" + (f" ({text})" if text else "")
    return f"{formula.__name__}: {place}: {reason}. A fused formula may use {ALLOWED}"
