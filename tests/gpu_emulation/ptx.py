"""Parses PTX text into variables, functions and instructions."""

import re
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from math import prod


class UnsupportedPTX(NotImplementedError):
    """The emulator does not know exactly what a GPU would do with this."""


@dataclass
class Variable:
    space: str
    name: str
    size: int
    alignment: int
    initial: bytes = b""
    is_external: bool = False


@dataclass
class Instruction:
    line: int
    text: str
    guard: str | None
    name: str
    modifiers: list[str]
    operands: list[str]


@dataclass
class Function:
    name: str
    is_kernel: bool
    results: list[Variable]
    parameters: list[Variable]
    max_threads: int
    cluster: int = 1  # blocks
    registers: dict[str, str] = field(default_factory=dict)  # name: type
    variables: list[Variable] = field(default_factory=list)
    body: list[Instruction | str] = field(default_factory=list)  # a string is a label


@dataclass
class Module:
    variables: list[Variable]
    functions: dict[str, Function]


NAME = r"[%$A-Za-z_][\w$]*"
IGNORED = re.compile(
    r"//.*|/\*(?s:.*?)\*/|^[ \t]*\.(?:version|target|address_size|file|loc)\b.*"
    r"|\.pragma[^;]*;|\.section[^{]*\{[^}]*\}",
    re.M,
)
HEADER = re.compile(
    rf"\s*(?:\.\w+\s+)*?\.(entry|func)\s*(?:\(([^)]*)\))?\s*({NAME})\s*(?:\(([^)]*)\))?([^{{;]*)([{{;])"
)
STATEMENT = re.compile(rf"\s*([{{}}]|{NAME}\s*:(?!:)|[^;]*;)")
DECLARATION = re.compile(
    rf"((?:\.\w+\s*(?:\d+\s+)?)+?)\s({NAME})\s*((?:\[\d*\])*)\s*(?:=\s*(.*))?", re.S
)
OPERAND = re.compile(r"\{[^}]*\}|\[[^\]]*\]|\([^)]*\)|[^,\s]+")


@cache
def width(kind: str) -> int:
    """The bits in a PTX type."""
    if kind == "pred":
        return 1
    return 32 if kind.endswith("16x2") else int(kind.lstrip("bfsu"))


def literal_bits(text: str) -> int:
    return int(text[2:], 16) if text[:2].lower() in ("0f", "0d") else int(text.rstrip("U"), 0)


def parse(source: str) -> Module:
    text = IGNORED.sub(lambda found: "\n" * found[0].count("\n"), source).rstrip("\0 \t\r\n")
    module, position = Module([], {}), 0
    while position < len(text):
        header = HEADER.match(text, position)
        if not header:
            end = text.index(";", position)
            module.variables.append(_variable(text[position:end]))
            position = end + 1
            continue
        kind, results, name, parameters, directives, opening = header.groups()
        position = header.end()
        if opening == "{":
            limit = re.search(r"\.maxntid([\d\s,]+)", directives)
            max_threads = prod(map(int, limit[1].split(","))) if limit else 1024
            module.functions[name] = function = Function(
                name, kind == "entry", _variables(results), _variables(parameters), max_threads
            )
            if cluster := re.search(r"\.reqnctapercluster\s+(\d+)", directives):
                function.cluster = int(cluster[1])
            position = _parse_body(text, position, function)
    return module


def _variables(text: str | None) -> list[Variable]:
    return [_variable(item) for item in (text or "").split(",") if item.strip()]


def _variable(text: str) -> Variable:
    # What follows `.ptr` describes the memory pointed to, not the parameter.
    text = re.sub(r"\.ptr\s*(\.(global|shared|const|local)\s*)?(\.align\s+\d+)?", "", text).strip()
    found = DECLARATION.fullmatch(text)
    space = found and re.search(r"\.(global|const|shared|local|param)\b", found[1])
    kind = found and re.search(r"\.[bsuf](\d+)\b", found[1])
    if not (space and kind) or re.search(r"\.v\d", found[1]):
        raise UnsupportedPTX(f"unknown declaration: {text[:200]}")
    item = int(kind[1]) // 8
    alignment = re.search(r"\.align\s+(\d+)", found[1])
    try:
        values = [literal_bits(value) for value in re.findall(r"[^{},\s]+", found[4] or "")]
    except ValueError:
        raise UnsupportedPTX(f"unknown initial value: {text[:200]}") from None
    initial = b"".join((value % 256**item).to_bytes(item, "little") for value in values)
    size = item * prod(int(length or 0) for length in re.findall(r"\[(\d*)\]", found[3]))
    return Variable(
        space[1],
        found[2],
        size or len(initial),
        int(alignment[1]) if alignment else item,
        initial,
        ".extern" in found[1],
    )


def _parse_body(text: str, position: int, function: Function) -> int:
    """Fill in `function`, renaming what inner blocks declare so that one flat scope remains."""
    scopes: list[dict[str, str]] = [{}]
    serial = count()
    line, counted = 1, 0

    def declare(name: str) -> str:
        if len(scopes) > 1:
            scopes[-1][name] = f"{name}${next(serial)}"
        return scopes[-1].get(name, name)

    while scopes:
        found = STATEMENT.match(text, position)
        statement, position = found[1].rstrip("; \t"), found.end()
        line, counted = line + text.count("\n", counted, found.start(1)), found.start(1)
        if statement == "{":
            scopes.append(dict(scopes[-1]))
        elif statement == "}":
            scopes.pop()
        elif statement.endswith(":"):
            function.body.append(statement[:-1].strip())
        elif registers := re.fullmatch(r"\.reg\s*\.(\w+)\s+([^.]*)", statement):
            for name, many in re.findall(rf"({NAME})(?:<(\d+)>)?", registers[2]):
                for each in [f"{name}{i}" for i in range(int(many))] if many else [name]:
                    function.registers[declare(each)] = registers[1]
        elif statement.startswith("."):
            variable = _variable(statement)
            variable.name = declare(variable.name)
            function.variables.append(variable)
        elif statement:
            guard, opcode, rest = re.fullmatch(
                r"(?:@(\S+)\s+)?([\w.:]+)(.*)", statement, re.S
            ).groups()
            if scopes[-1]:
                guard, rest = (
                    part and re.sub(rf"(?<!\w){NAME}", lambda n: scopes[-1].get(n[0], n[0]), part)
                    for part in (guard, rest)
                )
            name, *modifiers = opcode.split(".")
            operands = OPERAND.findall(re.sub(r"\s*\|\s*", "|", rest))
            shown = " ".join(statement.split())
            function.body.append(Instruction(line, shown, guard, name, modifiers, operands))
    return position
