"""C expressions for the operands of one PTX function."""

import re
import struct

from .ptx import Function, UnsupportedPTX, literal_bits, width

FLOATS = ("f32", "f64")
SPECIAL_REGISTERS = {
    f"%{name}.{axis}": f"{vector}[{i}]"
    for name, vector in [
        ("tid", "thread->index"),
        ("ntid", "block_size"),
        ("ctaid", "block_index"),
        ("nctaid", "grid_size"),
    ]
    for i, axis in enumerate("xyz")
} | {
    "%laneid": "(thread->rank % 32)",
    "%warpid": "(thread->rank / 32)",
    "%lanemask_lt": "((1u << thread->rank % 32) - 1)",
    "WARP_SZ": "32",
}


def c_type(kind: str) -> str:
    """16-bit floats travel as their bits."""
    if kind == "pred":
        return "u8"
    if width(kind) > 64:
        raise UnsupportedPTX(f"the type .{kind}")
    return kind if kind in FLOATS or kind[0] == "s" else f"u{width(kind)}"


def c_name(name: str) -> str:
    return "v_" + name.replace("%", "R_").replace("$", "_S_")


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
    def __init__(self, function: Function, addresses: dict[str, int], prefix: str) -> None:
        self.function, self.addresses, self.prefix = function, addresses, prefix
        self.used: dict[str, str] = {}  # C name: C type

    def read(self, operand: str, kind: str) -> str:
        want = c_type(kind)
        if operand[0] == "!":
            return f"(!{self.read(operand[1:], kind)})"
        if operand in self.function.registers:
            return reinterpret(*self._register(operand), want)
        if operand in SPECIAL_REGISTERS:
            return reinterpret(SPECIAL_REGISTERS[operand], "u32", want)
        if operand in self.addresses:
            return f"(({want}){self.addresses[operand]}ull)"
        return self._literal(operand, kind)

    def write(self, operand: str, kind: str, value: str) -> str:
        if operand == "_":
            return f"(void)({value});"
        register, have = self._register(operand)
        return f"{register} = {reinterpret(f'({c_type(kind)})({value})', c_type(kind), have)};"

    def _register(self, name: str) -> tuple[str, str]:
        kind = self.used[c_name(name)] = c_type(self.function.registers[name])
        return self.prefix + c_name(name), kind

    def _literal(self, text: str, kind: str) -> str:
        if not re.fullmatch(r"0[fFdDxX][\da-fA-F]+U?|-?(0|[1-9]\d*)U?", text):
            raise UnsupportedPTX(f"the operand {text}")
        bits, want = literal_bits(text), c_type(kind)
        if kind == "pred":
            return str(int(bits != 0))
        if want not in FLOATS:
            return f"(({want}){bits % 2**64}ull)"
        if text[:2].lower() != {"f32": "0f", "f64": "0d"}[want]:
            raise UnsupportedPTX(f"the operand {text} as .{kind}")
        (number,) = struct.unpack(">f" if want == "f32" else ">d", bytes.fromhex(text[2:]))
        if number - number != 0:
            return f"{want}_of_bits({bits}ull)"
        return f"({number.hex()}{'f' * (want == 'f32')})"
