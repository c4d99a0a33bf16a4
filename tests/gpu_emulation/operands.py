"""C expressions for the operands of one PTX instruction."""

import re
from functools import cache

from .ptx import Function, UnsupportedPTX, literal_bits, width

FLOATS = ("f32", "f64")
SPECIAL_REGISTERS = {
    f"%{name}.{axis}": f"{vector}[{i}]"
    for name, vector in [
        ("tid", "thread->index"),
        ("ntid", "block_size"),
        ("ctaid", "thread->block_index"),
        ("nctaid", "grid_size"),
    ]
    for i, axis in enumerate("xyz")
} | {
    "%laneid": "(thread->rank % 32)",
    "%warpid": "(thread->rank / 32)",
    "%lanemask_lt": "((1u << thread->rank % 32) - 1)",
    "WARP_SZ": "32",
}


@cache
def c_type(kind: str) -> str:
    """16-bit floats travel as their bits."""
    if kind == "pred":
        return "u8"
    if width(kind) > 64:
        raise UnsupportedPTX(f"the type .{kind}")
    return kind if kind in FLOATS or kind[0] == "s" else f"u{width(kind)}"


def items(operand: str) -> list[str]:
    """The members of ``{a, b}``, ``(a, b)`` or ``a|b``."""
    return re.findall(r"[^{}(),|\s]+", operand)


def reinterpret(value: str, have: str, want: str) -> str:
    if have == want:
        return value
    if have in FLOATS:
        value = f"bits_of_{have}({value})"
    return f"{want}_of_bits({value})" if want in FLOATS else f"(({want}){value})"


class Operands:
    """The C reads every number from the step's `words`, so that like instructions share it."""

    def __init__(
        self, function: Function, addresses: dict[str, int], slots: dict[str, int]
    ) -> None:
        self.function, self.addresses, self.slots = function, addresses, slots
        self.words: list[int | str] = []  # a string is a label

    def word(self, value: int | str) -> str:
        self.words.append(value)
        return f"words[{len(self.words) - 1}]"

    def read(self, operand: str, kind: str) -> str:
        want = c_type(kind)
        if operand[0] == "!":
            return f"(!{self.read(operand[1:], kind)})"
        if operand in self.function.registers:
            return reinterpret(*self._register(operand), want)
        if operand in SPECIAL_REGISTERS:
            return reinterpret(SPECIAL_REGISTERS[operand], "u32", want)
        if operand in self.addresses:
            return f"(({want}){self.word(self.addresses[operand])})"
        return self._literal(operand, kind)

    def write(self, operand: str, kind: str, value: str) -> str:
        if operand == "_":
            return f"(void)({value});"
        register, have = self._register(operand)
        return f"{register} = {reinterpret(f'({c_type(kind)})({value})', c_type(kind), have)};"

    def _register(self, name: str) -> tuple[str, str]:
        kind = c_type(self.function.registers[name])
        slot = self.slots.setdefault(name, len(self.slots))
        return f"(*({kind} *)(registers + {self.word(slot)}))", kind

    def _literal(self, text: str, kind: str) -> str:
        if not re.fullmatch(r"0[fFdDxX][\da-fA-F]+U?|-?(0|[1-9]\d*)U?", text):
            raise UnsupportedPTX(f"the operand {text}")
        bits, want = literal_bits(text), c_type(kind)
        if kind == "pred":
            return str(int(bits != 0))
        if want not in FLOATS:
            return f"(({want}){self.word(bits % 2**64)})"
        if text[:2].lower() != {"f32": "0f", "f64": "0d"}[want]:
            raise UnsupportedPTX(f"the operand {text} as .{kind}")
        return f"{want}_of_bits({self.word(bits)})"
