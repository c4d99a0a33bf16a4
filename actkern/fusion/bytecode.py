"""What a function's bytecode tells: the names that it reads, and what tracing would get wrong."""

import dis
from collections.abc import Iterator
from functools import lru_cache
from itertools import takewhile
from types import CodeType
from typing import NamedTuple

# A stand-in cannot refuse these, and they would answer for it and not for the numbers.
INSPECTING = ("callable", "dir", "getattr", "hasattr", "id", "isinstance", "repr", "type", "vars")
UNTRACEABLE = {
    "PUSH_EXC_INFO": "try cannot be fused, since a kernel raises nothing",
    "IS_OP": "'is' cannot compare values; use ==",
    **dict.fromkeys(
        ("MATCH_CLASS", "MATCH_MAPPING", "MATCH_SEQUENCE"), "match cannot tell a value's type"
    ),
}
CONSTANT_LOADS = ("LOAD_CONST", "LOAD_COMMON_CONSTANT")
ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
WRITES = {"STORE_GLOBAL", "DELETE_GLOBAL", "STORE_ATTR", "DELETE_ATTR"}


class Read(NamedTuple):
    """A dotted name, such as ``config.scale``, that starts outside the function."""

    name: str
    attributes: tuple[str, ...]
    is_global: bool
    line: int


class Conduct(NamedTuple):
    """What a function does, and the functions that are defined in it."""

    imports: bool
    writes: bool  # it assigns to a global, a nonlocal or an attribute
    sets_items: bool
    nonlocals: frozenset[str]  # that it assigns to
    methods: frozenset[str]  # that it calls on its arguments and its own variables
    codes: frozenset[CodeType]


class Offence(NamedTuple):
    reason: str
    line: int


@lru_cache(maxsize=256)
def reads(code: CodeType) -> tuple[Read, ...]:
    found = []
    for body in _bodies(code):
        for i, (step, line) in enumerate(body):
            if _is_outside(step, code):
                is_global = step.opname != "LOAD_DEREF"
                following = (later for later, _ in body[i + 1 :])
                loads = takewhile(lambda later: later.opname in ATTRIBUTE_LOADS, following)
                found.append(Read(step.argval, tuple(a.argval for a in loads), is_global, line))
    return tuple({read[:3]: read for read in reversed(found)}.values())


@lru_cache(maxsize=256)
def conduct(code: CodeType) -> Conduct:
    steps, methods = [], set()
    for body in _bodies(code):
        is_outside = False  # in a dotted name that `reads` gives
        for step, _ in body:
            steps.append(step)
            if step.opname not in ATTRIBUTE_LOADS:
                is_outside = _is_outside(step, code)
            elif not is_outside and (step.opname == "LOAD_METHOD" or "NULL" in step.argrepr):
                methods.add(step.argval)
    names = {step.opname for step in steps}
    stores = [step for step in steps if step.opname in ("STORE_DEREF", "DELETE_DEREF")]
    nonlocals = frozenset(step.argval for step in stores) & {*code.co_freevars}
    return Conduct(
        imports="IMPORT_NAME" in names,
        writes=bool(nonlocals or names & WRITES),
        sets_items=bool(names & {"STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR"}),
        nonlocals=nonlocals,
        methods=frozenset(methods),
        codes=frozenset(_codes(code)),
    )


@lru_cache(maxsize=256)
def offence(code: CodeType) -> Offence | None:
    for body in _bodies(code):
        for (before, _), (step, line), (after, _) in zip(body, body[1:], body[2:], strict=False):
            # No stand-in is None or a bool; and Python's compiler writes an `is` of its own.
            is_harmless = step.opname == "IS_OP" and before.opname in CONSTANT_LOADS
            is_with = after.opname == "WITH_EXCEPT_START"
            if step.opname in UNTRACEABLE and not (is_harmless or is_with):
                return Offence(UNTRACEABLE[step.opname], line)
        for step, line in body:
            if step.opname == "LOAD_GLOBAL" and step.argval in INSPECTING:
                return Offence(f"{step.argval}() would see a stand-in, not a number", line)
            if step.opname in ATTRIBUTE_LOADS and step.argval == "__class__":
                return Offence(".__class__ would see a stand-in, not a number", line)
    return None


def last_line(code: CodeType) -> int:
    return max(line or code.co_firstlineno for *_, line in code.co_lines())


def _is_outside(step: dis.Instruction, code: CodeType) -> bool:
    is_free = step.opname == "LOAD_DEREF" and step.argval in code.co_freevars
    return is_free or step.opname in ("LOAD_GLOBAL", "LOAD_NAME")


def _codes(code: CodeType) -> Iterator[CodeType]:
    """Yields `code`, and then that of each function defined in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _bodies(code: CodeType) -> Iterator[list[tuple[dis.Instruction, int]]]:
    """Yields the instructions of each of the `_codes`, with their lines."""
    for inner in _codes(code):
        body, line = [], last_line(inner)
        for step in reversed([*dis.get_instructions(inner)]):  # a handler starts with no line
            line = (step.positions and step.positions.lineno) or line
            if step.opname != "EXTENDED_ARG":
                body.append((step, line))
        yield body[::-1]
