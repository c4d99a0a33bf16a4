"""C for the PTX instructions that only compute, from registers to registers.

An approximate instruction gets its documented worst error, up or down by a hash of its operand:
exact answers would let an inaccurate kernel pass. Those with no entry here are refused.
"""

from .operands import FLOATS, Operands, c_type, items
from .ptx import Instruction, UnsupportedPTX, width

ROUNDINGS = ("rn", "rz", "rm", "rp")  # in the order of `enum rounding`
HALVES = ("f16", "bf16")
PAIRS = ("f16x2", "bf16x2")
TYPES = {
    "pred",
    *FLOATS,
    *HALVES,
    *PAIRS,
    *(f"{letter}{bits}" for letter in "bsu" for bits in (8, 16, 32, 64)),
}
RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
UNSIGNED_RELATIONS = {"lo": "<", "ls": "<=", "hi": ">", "hs": ">="}
LOGIC = {"and": "&", "or": "|", "xor": "^"}
# The exact value, and the largest error in units of 2^-23 of its binade.
APPROXIMATE = {
    "rcp": ("1.0 / {}", 1),
    "sqrt": ("__builtin_sqrt({})", 2),
    "ex2": ("exact_ex2({})", 2),
}
FLOAT_CLASSES = {
    "finite": "__builtin_isfinite({0})",
    "infinite": "__builtin_isinf({0}) != 0",
    "number": "{0} == {0}",
    "notanumber": "{0} != {0}",
    "normal": "__builtin_isnormal({0}) || {0} == 0",
    "subnormal": "__builtin_isfinite({0}) && !__builtin_isnormal({0}) && {0} != 0",
}


class Arithmetic:
    """Translates one instruction. A modifier that nothing asks for is an error."""

    def __init__(self, instruction: Instruction, operands: Operands) -> None:
        self.name, self._line = instruction.name, instruction.line
        self.arguments, self.operands = instruction.operands, operands
        self.types = [word for word in instruction.modifiers if word in TYPES]
        self.unread = [word for word in instruction.modifiers if word not in TYPES]
        self.type = self.types[-1] if self.types else "b32"
        self.bits = width(self.type)

    def translate(self) -> str:
        emit = getattr(self, f"emit_{self.name}", None)
        if emit is None:
            raise UnsupportedPTX(f"the instruction {self.name}")
        code = emit()
        if self.unread:
            raise UnsupportedPTX(f"the modifier .{self.unread[0]}")
        return code

    def take(self, *words: str) -> str | None:
        found = next((word for word in self.unread if word in words), None)
        if found:
            self.unread.remove(found)
        return found

    def need(self, *words: str) -> str:
        if found := self.take(*words):
            return found
        raise UnsupportedPTX(f"this form of {self.name}")

    def source(self, index: int, kind: str | None = None) -> str:
        return self.operands.read(self.arguments[index], kind or self.type)

    def sources(self, kind: str | None = None) -> list[str]:
        return [self.source(i, kind) for i in range(1, len(self.arguments))]

    def result(self, value: str, kind: str | None = None) -> str:
        return self.operands.write(self.arguments[0], kind or self.type, value)

    @property
    def line(self) -> str:
        return self.operands.word(self._line)

    @property
    def is_float(self) -> bool:
        return "f" in self.type

    def take_rounding(self, suffix: str = "") -> int | None:
        word = self.take(*(rounding + suffix for rounding in ROUNDINGS))
        return ROUNDINGS.index(word[:2]) if word else None

    def as_number(self, value: str, kind: str, flush: bool) -> str:
        if flush and kind != "f32":
            raise UnsupportedPTX(f".ftz on .{kind}")
        if kind in HALVES:
            return f"widen_{kind}({value})"
        return f"flush({value})" if flush else value

    def float_operation(self, operation: str) -> str:
        rounding, flush = self.take_rounding(), bool(self.take("ftz"))
        kind = self.type.removesuffix("x2")
        saturate = self.take("sat")

        def compute(values: list[str]) -> str:
            numbers = ", ".join(self.as_number(value, kind, flush) for value in values)
            # Sums and products of halves round innocuously in float64; fma does not.
            function = "fma_to_odd" if operation == "fma" else f"{operation}_f64"
            value = f"{function}({numbers})" if kind in HALVES else f"{operation}_{kind}({numbers})"
            value = f"saturate({value})" if saturate else value
            value = f"flush({value})" if flush else value
            return f"narrow_{kind}({value}, {rounding or 0})" if kind in HALVES else value

        if self.type in PAIRS:
            low, high = (compute([f"{v} >> {shift}" for v in self.sources()]) for shift in (0, 16))
            return self.result(f"{low} | (u32){high} << 16")
        return rounded(self.result(compute(self.sources())), rounding)

    def emit_add(self) -> str:
        if self.is_float:
            return self.float_operation(self.name)
        a, b = self.sources()
        exact = f"(s64){a} {'+' if self.name == 'add' else '-'} {b}"
        return self.result(clamped(exact, "s32") if self.take("sat") else exact)

    emit_sub = emit_add

    def emit_mul(self) -> str:
        if self.is_float:
            return self.float_operation("mul" if self.name == "mul" else "fma")
        part, sign = self.need("lo", "hi", "wide"), self.type[0]
        kind = f"{sign}{2 * self.bits}" if part == "wide" else self.type
        wide = f"{sign}128" if part == "hi" else f"{sign}64"
        product = f"(({wide}){self.source(1)} * {self.source(2)} >> {self.bits * (part == 'hi')})"
        return self.result(
            product if self.name == "mul" else f"{product} + {self.source(3, kind)}", kind
        )

    emit_mad = emit_fma = emit_mul

    def emit_ex2(self) -> str:
        self.need("approx"), self.need("ftz")
        (exact, ulp), x = APPROXIMATE[self.name], self.as_number(self.source(1), self.type, True)
        return self.result(f"flush(spoiled({exact.format(x)}, {ulp}, {x}))")

    def emit_div(self) -> str:
        if "approx" in self.unread and self.name in APPROXIMATE:
            return self.emit_ex2()
        if self.is_float:
            return self.float_operation(self.name)
        a, b = self.sources()
        return self.result(f"{self.name}_{self.type[0]}64({a}, {b}, {self.line})")

    emit_rem = emit_rcp = emit_sqrt = emit_div

    def emit_min(self) -> str:
        a, b = self.sources()
        if self.is_float:
            return self.float_operation(self.name + "_nan" * bool(self.take("NaN")))
        return self.result(f"{a} {'<' if self.name == 'min' else '>'} {b} ? {a} : {b}")

    emit_max = emit_min

    def emit_neg(self) -> str:
        if self.is_float:
            return self.float_operation(self.name)
        (a,) = self.sources()
        return self.result(f"-{a}" if self.name == "neg" else f"{a} < 0 ? -{a} : {a}")

    emit_abs = emit_neg

    def emit_copysign(self) -> str:
        sign, magnitude = self.sources()
        return self.result(f"__builtin_copysign{'f' * (self.bits == 32)}({magnitude}, {sign})")

    def emit_testp(self) -> str:
        return self.result(FLOAT_CLASSES[self.need(*FLOAT_CLASSES)].format(self.source(1)), "pred")

    def comparison(self) -> str:
        if self.type in PAIRS:
            raise UnsupportedPTX("a comparison of pairs")
        flush = bool(self.take("ftz"))
        a, b = (self.as_number(self.source(i), self.type, flush) for i in (1, 2))
        unordered = f"__builtin_isunordered({a}, {b})"
        tests = {word: f"{a} {sign} {b}" for word, sign in (RELATIONS | UNSIGNED_RELATIONS).items()}
        if self.is_float:
            tests |= {f"{word}u": f"{unordered} || {tests[word]}" for word in RELATIONS}
            tests |= {"ne": f"{a} < {b} || {a} > {b}", "nan": unordered, "num": f"!{unordered}"}
        return f"({tests[self.need(*tests)]})"

    def combination(self) -> str:
        logic = self.take(*LOGIC)
        return f" {LOGIC[logic]} {self.source(3, 'pred')}" if logic else ""

    def emit_setp(self) -> str:
        holds, combination = self.comparison(), self.combination()
        first, *complement = items(self.arguments[0])
        if not complement:
            return self.result(holds + combination, "pred")
        return (
            f"u8 yes = {holds}{combination}, no = !{holds}{combination};"
            + self.operands.write(first, "pred", "yes")
            + self.operands.write(complement[0], "pred", "no")
        )

    def emit_set(self) -> str:
        kind = self.types[0]
        true = {"f32": "1", "f16": "0x3c00", "bf16": "0x3f80"}.get(kind, "-1")
        return self.result(f"({self.comparison()}{self.combination()}) ? {true} : 0", kind)

    def emit_selp(self) -> str:
        return self.result(f"{self.source(3, 'pred')} ? {self.source(1)} : {self.source(2)}")

    def emit_and(self) -> str:
        a, b = self.sources()
        return self.result(f"{a} {LOGIC[self.name]} {b}")

    emit_or = emit_xor = emit_and

    def emit_not(self) -> str:
        logical = self.type == "pred" or self.name == "cnot"
        return self.result(("!" if logical else "~") + self.source(1))

    emit_cnot = emit_not

    def emit_shl(self) -> str:
        a, places = self.source(1), self.source(2, "u32")
        if self.type[0] == "s":
            return self.result(f"(s64){a} >> ({places} > 63 ? 63 : {places})")
        shift = "<<" if self.name == "shl" else ">>"
        return self.result(f"{places} > 63 ? 0 : (u64){a} {shift} {places}")

    emit_shr = emit_shl

    def emit_shf(self) -> str:
        low, high, places = self.sources()
        wraps = self.need("wrap", "clamp") == "wrap"
        places = f"({places} & 31)" if wraps else f"({places} > 32 ? 32 : {places})"
        both = f"((u64){high} << 32 | {low})"
        left = self.need("l", "r") == "l"
        return self.result(f"{both} << {places} >> 32" if left else f"{both} >> {places}")

    def emit_bfe(self) -> str:
        field = f"{self.source(2, 'u8')}, {self.source(3, 'u8')}, {self.bits}"
        return self.result(f"extract_bits({self.source(1)}, {field}, {int(self.type[0] == 's')})")

    def emit_bfi(self) -> str:
        field = f"{self.source(3, 'u8')}, {self.source(4, 'u8')}"
        return self.result(f"insert_bits({self.source(1)}, {self.source(2)}, {field})")

    def emit_prmt(self) -> str:
        return self.result(f"{self.name}({', '.join(self.sources())})")

    emit_lop3 = emit_prmt

    def emit_popc(self) -> str:
        return self.result(f"__builtin_popcountll({self.source(1)})", "u32")

    def emit_clz(self) -> str:
        return self.result(f"{self.bits} - bit_length({self.source(1)})", "u32")

    def emit_bfind(self) -> str:
        a = self.source(1)
        length = f"bit_length({a} < 0 ? ~{a} : {a})"
        from_top = f"{length} ? {self.bits} - {length} : -1"
        return self.result(from_top if self.take("shiftamt") else f"{length} - 1", "u32")

    def emit_brev(self) -> str:
        return self.result(f"reverse_bits({self.source(1)}) >> {64 - self.bits}")

    def emit_mov(self) -> str:
        targets, values = map(items, self.arguments)
        if len(targets) == len(values) == 1:
            return self.result(self.operands.read(values[0], self.type))
        step = self.bits // max(len(targets), len(values))
        whole = " | ".join(
            f"(u64){self.operands.read(value, f'b{self.bits // len(values)}')} << {i * step}"
            for i, value in enumerate(values)
        )
        return f"u64 whole = {whole};" + "".join(
            self.operands.write(target, f"b{self.bits // len(targets)}", f"whole >> {i * step}")
            for i, target in enumerate(targets)
        )

    def emit_cvt(self) -> str:
        want, have = self.types
        rounding, to_integer = self.take_rounding(), self.take_rounding("i")
        flush, saturate = bool(self.take("ftz")), self.take("sat")
        if "f" not in have and "f" not in want:
            return self.result(clamped(self.source(1), want) if saturate else self.source(1), want)
        values = [self.as_number(v, have, flush and have == "f32") for v in self.sources()]
        if to_integer is not None:
            values = [f"round_to_integer({values[0]}, {to_integer})"]
        if "f" not in want:
            # NaN gives zero, except that a 64-bit source or result gives only the top bit set.
            nan = 1 << width(want) - 1 if 64 in (width(have), width(want)) else 0
            return self.result(f"to_{want[0]}64({values[0]}, {width(want)}, {nan}ull)", want)
        if "f" not in have:
            exact = "f64_to_odd" if want in HALVES else f"{want}_from_integer"
            values = [f"{exact}({values[0]})"]
        if saturate:
            values = [f"saturate({value})" for value in values]
        if want in FLOATS:
            value = f"f32_from_f64({values[0]})" if want == "f32" else values[0]
            value = f"flush({value})" if flush and want == "f32" else value
            return rounded(self.result(value, want), rounding)
        if self.take("relu"):
            values = [f"max_nan_f64({value}, 0)" for value in values]
        half = want.removesuffix("x2")
        values = [f"narrow_{half}({value}, {rounding or 0})" for value in values]
        if self.take("satfinite"):
            infinity = "0x7c00" if half == "f16" else "0x7f80"
            values = [f"({value} - (({value} & 0x7fff) == {infinity}))" for value in values]
        return self.result(f"({c_type(want)})" + " << 16 | ".join(values), want)


def rounded(statement: str, rounding: int | None) -> str:
    return f"set_rounding({rounding}); {statement} set_rounding(0);" if rounding else statement


def clamped(value: str, kind: str) -> str:
    signed = kind[0] == "s"
    highest = 2 ** (width(kind) - signed) - 1
    return f"clamp({value}, {f'-(s128){highest}ull - 1' if signed else 0}, {highest}ull)"
