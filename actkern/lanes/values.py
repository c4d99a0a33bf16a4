"""`Lanes` and `Mask`: values whose operators emit LLVM instructions."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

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


@dataclass(frozen=True, eq=False)
class Mask:
    """A truth value per lane. `dtype` is that of the numbers that were compared."""

    builder: ir.IRBuilder
    value: ir.Value
    dtype: np.dtype
    count: int

    def __and__(self, other: Mask) -> Mask:
        return replace(self, value=self.builder.and_(self.value, other.value))

    def __or__(self, other: Mask) -> Mask:
        return replace(self, value=self.builder.or_(self.value, other.value))

    def __invert__(self) -> Mask:
        true = widen(ir.IntType(1), self.count)(1)
        return replace(self, value=self.builder.xor(self.value, true))


@dataclass(frozen=True, eq=False)
class Lanes:
    """`count` numbers of one type. A Python number beside them takes that type."""

    builder: ir.IRBuilder
    value: ir.Value
    dtype: np.dtype
    count: int

    @property
    def precision(self) -> int:
        """The width of one lane in bits, which is what tables of coefficients are keyed by."""
        return 8 * self.dtype.itemsize

    @property
    def bits(self) -> Lanes:
        return self.view(f"i{self.dtype.itemsize}")

    def like(self, other: Lanes | float) -> Lanes:
        """`other` as lanes of this type."""
        if isinstance(other, Lanes):
            return other
        number = float(self.dtype.type(other)) if self.dtype.kind == "f" else int(other)
        element = llvm_type(self.dtype)(number)
        lanes = element if self.count == 1 else self.value.type([element] * self.count)
        return replace(self, value=lanes)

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

    def repeat(self, count: int) -> Lanes:
        """This one lane, `count` times."""
        if count == 1:
            return self
        index, vector = ir.IntType(32), llvm_type(self.dtype, count)
        first = self.builder.insert_element(vector(None), self.value, index(0))
        value = self.builder.shuffle_vector(first, first, ir.VectorType(index, count)(None))
        return replace(self, value=value, count=count)

    def call(self, intrinsic: str, *others: Lanes | float) -> Lanes:
        """Apply one of LLVM's floating-point intrinsics."""
        values = [self.value, *(self.like(other).value for other in others)]
        suffix = f"v{self.count}" * (self.count > 1) + f"f{self.precision}"
        signature = ir.FunctionType(self.value.type, [self.value.type] * len(values))
        function = cgutils.get_or_insert_function(
            self.builder.module, signature, f"llvm.{intrinsic}.{suffix}"
        )
        return replace(self, value=self.builder.call(function, values))

    def _cast(self, instruction: str, dtype: np.dtype) -> Lanes:
        value = getattr(self.builder, instruction)(self.value, llvm_type(dtype, self.count))
        return replace(self, value=value, dtype=dtype)

    def _emit(self, instruction: str, other: Lanes | float) -> Lanes:
        emit = getattr(self.builder, "f" + instruction if self.dtype.kind == "f" else instruction)
        return replace(self, value=emit(self.value, self.like(other).value))

    def _compare(self, relation: str, other: Lanes | float) -> Mask:
        floats = "fcmp_unordered" if relation == "!=" else "fcmp_ordered"
        instruction = {"f": floats, "i": "icmp_signed"}.get(self.dtype.kind, "icmp_unsigned")
        value = getattr(self.builder, instruction)(relation, self.value, self.like(other).value)
        return Mask(self.builder, value, self.dtype, self.count)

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
        value = self.builder.select((self < 0).value, (-self).value, self.value)
        return replace(self, value=value)

    def __and__(self, other: Lanes | int) -> Lanes:
        return self._emit("and_", other)

    def __or__(self, other: Lanes | int) -> Lanes:
        return self._emit("or_", other)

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
