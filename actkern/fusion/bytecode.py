"""What a function's bytecode tells: the names that it reads, and what it does with them."""

import dis
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise, takewhile
from types import CodeType
from typing import Any, NamedTuple

# Without substitutes, these would answer for a stand-in and not for its array.
INSPECTING = {"dir", "getattr", "hasattr", "id", "isinstance", "type", "vars"}
INDIRECT = {"eval", "exec", "locals", "super", "vars"}  # they reach variables with no mention
COMPARISONS = ("IS_OP", "COMPARE_OP", "CONTAINS_OP")
LONGEST_COMPARISON = 4  # instructions, from an operand to its comparison
CONSTANT_LOADS = ("LOAD_CONST", "LOAD_COMMON_CONSTANT")
ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
WRITES = {"STORE_GLOBAL", "DELETE_GLOBAL", "STORE_ATTR", "DELETE_ATTR"}


class Read(NamedTuple):
    """A dotted name, such as ``config.scale``, that starts outside the function."""

    name: str
    attributes: tuple[str, ...]
    is_global: bool
    is_compared: bool  # with another object, as in ``f is relu``


class Conduct(NamedTuple):
    """What a function does, and the functions that are defined in it."""

    imports: bool
    writes: bool  # it assigns to a global, a nonlocal or an attribute
    writes_outside: bool  # to more than the attributes of its own variables
    sets_items: bool
    works_in_place: bool  # as with ``+=``
    catches: bool  # it has a `try`
    compares_identities: bool  # other than with a constant
    nonlocals: frozenset[str]  # that it assigns to
    methods: frozenset[str]  # that it calls on its arguments and its own variables
    codes: frozenset[CodeType]


class Uses(NamedTuple):
    """What is next done with what an instruction loads. Instructions go by their offsets."""

    called: frozenset[int]
    with_attribute: frozenset[int]
    only_called: frozenset[str]  # names


@lru_cache(maxsize=256)
def reads(code: CodeType) -> tuple[Read, ...]:
    found = []
    for body in _bodies(code):
        for i, (step, _) in enumerate(body):
            if _is_outside(step, code):
                is_global = step.opname != "LOAD_DEREF"
                following = (later for later, _ in body[i + 1 :])
                loads = takewhile(lambda later: later.opname in ATTRIBUTE_LOADS, following)
                attributes = tuple(load.argval for load in loads)
                after = body[i + 1 + len(attributes) :][:LONGEST_COMPARISON]
                is_compared = any(later.opname in COMPARISONS for later, _ in after)
                found.append(Read(step.argval, attributes, is_global, is_compared))
    return tuple(dict.fromkeys(found))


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
        writes_outside=bool(nonlocals)
        or any(
            step.opname in WRITES
            and not (step.opname == "STORE_ATTR" and before.opname == "LOAD_FAST")
            for before, step in pairwise(steps)
        ),
        sets_items=bool(names & {"STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR"}),
        works_in_place=any(s.opname == "BINARY_OP" and s.argrepr.endswith("=") for s in steps),
        catches=any(
            (step.opname == "PUSH_EXC_INFO" and following.opname != "WITH_EXCEPT_START")
            or (step.opname == "LOAD_GLOBAL" and step.argval == "suppress")
            for step, following in pairwise(steps)
        ),
        compares_identities=any(
            step.opname == "IS_OP" and before.opname not in CONSTANT_LOADS
            for before, step in pairwise(steps)
        ),
        nonlocals=nonlocals,
        methods=frozenset(methods),
        codes=frozenset(_codes(code)),
    )


@lru_cache(maxsize=256)
def inspects(code: CodeType) -> bool:
    """Tells if it could see the difference between a stand-in and an array."""
    if not INSPECTING.isdisjoint(code.co_names):
        return True
    return conduct(code).catches or conduct(code).compares_identities


@lru_cache(maxsize=256)
def uses(code: CodeType) -> Uses:
    """In the source, a call begins where its function does."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]

    def start(step: dis.Instruction) -> Any:
        return step.positions and (step.positions.lineno, step.positions.col_offset)

    calls = {start(step) for step in steps if step.opname.startswith("CALL")}
    called, with_attribute, names = set(), set(), set()
    for step, following in pairwise(steps):
        if following.opname in ATTRIBUTE_LOADS:
            with_attribute.add(step.offset)
        elif start(step) in calls and not _is_operand(step, steps):
            called.add(step.offset)
        if step.opname == "LOAD_DEREF" and step.offset not in called:
            names.add(step.argval)
    only_called = frozenset(code.co_freevars) - names
    has_inner_code = any(isinstance(constant, CodeType) for constant in code.co_consts)
    return Uses(
        frozenset(called), frozenset(with_attribute), frozenset() if has_inner_code else only_called
    )


def _is_operand(step: dis.Instruction, steps: list[dis.Instruction]) -> bool:
    """Tells if it begins a longer expression that is called, as in ``table[key](x)``."""
    own = step.positions
    for later in steps:
        place = later.positions
        if later.offset > step.offset and own and place and place[::2] == own[::2] and place != own:
            return not later.opname.startswith(
                ("CALL", "PRECALL", "KW_NAMES", "PUSH_NULL", "BUILD", "LIST", "DICT", "LOAD_CONST")
            )
    return False


@lru_cache(maxsize=256)
def unread(code: CodeType) -> frozenset[str]:
    """Gives the function's variables that it never mentions."""
    if not INDIRECT.isdisjoint(code.co_names):
        return frozenset()
    mentioned = {*code.co_cellvars}
    for step in dis.get_instructions(code):
        if "FAST" in step.opname:
            mentioned.update(step.argval if type(step.argval) is tuple else [step.argval])
    return frozenset(code.co_varnames) - mentioned


def attributes_read(code: CodeType, variable: str) -> list[str]:
    """Lists the attributes that it reads of a variable, or none if it has another use for that."""
    if variable in code.co_cellvars or not INDIRECT.isdisjoint(code.co_names):
        return []
    names = []
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for step, following in pairwise(steps):
        mentioned = step.argval if type(step.argval) is tuple else (step.argval,)
        if "FAST" not in step.opname or variable not in mentioned:
            continue
        is_loaded = "LOAD" in step.opname and variable not in mentioned[:-1]
        if not is_loaded or following.opname not in ATTRIBUTE_LOADS:
            return []
        names.append(following.argval)
    return [*dict.fromkeys(names)]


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
