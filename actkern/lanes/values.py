"""`Lanes` and `Mask`: values whose operators emit LLVM instructions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numpy.typing import DTypeLike


def widen(element: ir.Type, count: int) -> ir.Type:
    """The LLVM type of `count` elements. One lane is a plain scalar, as CUDA needs."""
    return element if count == 1 else ir.VectorType(element, count)


def llvm_type(dtype: np.dtype, count: int = 1) -> ir.Type:
    floats = {"f": ir.FloatType(), "d": ir.DoubleType()}
    return widen(floats.get(dtype.char) or ir.IntType(8 * dtype.itemsize), count)


def call_named(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    """Call an intrinsic or a C function, which is declared from its arguments' types."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


@dataclass(frozen=True, eq=False)
class Registers:
    """Several machine vectors of `width` lanes each.

    Every operation is emitted for each in turn, which interleaves independent chains. One long
    LLVM vector would do that too, but its masks get packed into bytes and back.
    """

    builder: ir.IRBuilder
    parts: tuple[ir.Value, ...]
    dtype: np.dtype
    width: int

    @property
    def value(self) -> ir.Value:
        """All the parts as one value, for Numba to pass around."""
        return self.parts[0] if self.width == 1 else cgutils.pack_array(self.builder, self.parts)

    def map(self, emit: Callable[..., ir.Value], *others: Registers) -> Self:
        return replace(self, parts=tuple(map(emit, self.parts, *(o.parts for o in others))))

    def like(self, other: Lanes | float) -> Lanes:
        """`other` as lanes: a Python number takes this type."""
        if isinstance(other, Lanes):
            return other
        with np.errstate(all="ignore"):
            number = float(self.dtype.type(other)) if self.dtype.kind == "f" else int(other)
        element = llvm_type(self.dtype)(number)
        part = (
            element if self.width == 1 else widen(element.type, self.width)([element] * self.width)
        )
        return Lanes(self.builder, (part,) * len(self.parts), self.dtype, self.width)


class Mask(Registers):
    """A truth value per lane. `dtype` is that of the numbers that were compared."""

    def __and__(self, other: Mask) -> Mask:
        return self.map(self.builder.and_, other)

    def __or__(self, other: Mask) -> Mask:
        return self.map(self.builder.or_, other)

    def __invert__(self) -> Mask:
        return self.map(lambda part: self.builder.xor(part, part.type(1)))


class Lanes(Registers):
    """Numbers of one type. A Python number beside them takes that type."""

    @classmethod
    def of(cls, builder: ir.IRBuilder, number: ir.Value, dtype: np.dtype) -> Lanes:
        return cls(builder, (number,), dtype, 1)

    @property
    def precision(self) -> int:
        """The size of one lane in bits, which is what tables of coefficients are keyed by."""
        return 8 * self.dtype.itemsize

    @property
    def bits(self) -> Lanes:
        return self.view(f"i{self.dtype.itemsize}")

    def view(self, dtype: DTypeLike) -> Lanes:
        return self._cast("bitcast", np.dtype(dtype))

    def astype(self, dtype: DTypeLike) -> Lanes:
        """Convert as C does. A float must be within the range of the integer that it becomes."""
        have, want = self.dtype, np.dtype(dtype)
        if have.itemsize == want.itemsize and (have.kind == "f") == (want.kind == "f"):
            return self.view(want)
        wider = want.itemsize > have.itemsize
        if have.kind == want.kind == "f":
            return self._cast("fpext" if wider else "fptrunc", want)
        if have.kind == "f":
            return self._cast("fptosi" if want.kind == "i" else "fptoui", want)
        if want.kind == "f":
            return self._cast("sitofp" if have.kind == "i" else "uitofp", want)
        return self._cast(("sext" if have.kind == "i" else "zext") if wider else "trunc", want)

    def repeat(self, width: int, parts: int) -> Lanes:
        """This one lane, in every lane of `parts` vectors."""
        if width == 1:
            return self
        index, vector = ir.IntType(32), llvm_type(self.dtype, width)
        first = self.builder.insert_element(vector(None), self.value, index(0))
        part = self.builder.shuffle_vector(first, first, ir.VectorType(index, width)(None))
        return replace(self, parts=(part,) * parts, width=width)

    def call(self, intrinsic: str, *others: Lanes | float) -> Lanes:
        """Apply one of LLVM's floating-point intrinsics."""
        kind = llvm_type(self.dtype, self.width)
        suffix = f"v{self.width}" * (self.width > 1) + f"f{self.precision}"
        call = partial(call_named, self.builder, f"llvm.{intrinsic}.{suffix}", kind)
        return self.map(call, *map(self.like, others))

    @property
    def is_on_gpu(self) -> bool:
        return bool(self.builder.module.triple.startswith("nvptx"))

    def ptx(self, instruction: str, dtype: np.dtype) -> Lanes:
        """Apply a GPU instruction that has one operand and gives a `dtype`."""
        registers = {"f": "f", "d": "d", "H": "h"}
        signature = ir.FunctionType(llvm_type(dtype), [self.value.type])
        constraints = f"={registers[dtype.char]},{registers[self.dtype.char]}"
        value = self.builder.asm(
            signature, f"{instruction} $0, $1;", constraints, self.parts, False
        )
        return Lanes.of(self.builder, value, dtype)

    def _cast(self, instruction: str, dtype: np.dtype) -> Lanes:
        cast, kind = getattr(self.builder, instruction), llvm_type(dtype, self.width)
        return replace(self.map(lambda part: cast(part, kind)), dtype=dtype)

    def _emit(self, instruction: str, other: Lanes | float) -> Lanes:
        emit = getattr(self.builder, "f" + instruction if self.dtype.kind == "f" else instruction)
        return self.map(emit, self.like(other))

    def _compare(self, relation: str, other: Lanes | float) -> Mask:
        floats = "fcmp_unordered" if relation == "!=" else "fcmp_ordered"
        instruction = {"f": floats, "i": "icmp_signed"}.get(self.dtype.kind, "icmp_unsigned")
        compared = self.map(partial(getattr(self.builder, instruction), relation), self.like(other))
        return Mask(self.builder, compared.parts, self.dtype, self.width)

    def __add__(self, other: Lanes | float) -> Lanes:
        return self._emit("add", other)

    def __sub__(self, other: Lanes | float) -> Lanes:
        return self._emit("sub", other)

    def __mul__(self, other: Lanes | float) -> Lanes:
        return self._emit("mul", other)

    def __truediv__(self, other: Lanes | float) -> Lanes:
        return self._emit("div", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: float) -> Lanes:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Lanes:
        return self.like(other) / self

    def __neg__(self) -> Lanes:
        return -0.0 - self

    def __abs__(self) -> Lanes:
        if self.dtype.kind == "f":
            return (self.bits & np.iinfo(self.bits.dtype).max).view(self.dtype)
        return self.map(lambda x, a, b: self.builder.select(a, b, x), self < 0, -self)

    def __and__(self, other: Lanes | int) -> Lanes:
        return self._emit("and_", other)

    def __or__(self, other: Lanes | int) -> Lanes:
        return self._emit("or_", other)

    def __xor__(self, other: Lanes | int) -> Lanes:
        return self._emit("xor", other)

    def __lshift__(self, places: int) -> Lanes:
        return self._emit("shl", places)

    def __rshift__(self, places: int) -> Lanes:
        return self._emit("ashr" if self.dtype.kind == "i" else "lshr", places)

    def __lt__(self, other: Lanes | float) -> Mask:
        return self._compare("<", other)

    def __le__(self, other: Lanes | float) -> Mask:
        return self._compare("<=", other)

    def __gt__(self, other: Lanes | float) -> Mask:
        return self._compare(">", other)

    def __ge__(self, other: Lanes | float) -> Mask:
        return self._compare(">=", other)

    def __eq__(self, other: Any) -> Mask:  # type: ignore[override]
        return self._compare("==", other)

    def __ne__(self, other: Any) -> Mask:  # type: ignore[override]
        return self._compare("!=", other)
