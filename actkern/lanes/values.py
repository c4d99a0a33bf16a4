"""`Lanes` and `Mask`: values whose operators emit LLVM instructions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numpy.typing import DTypeLike

R = TypeVar("R", bound="Registers")
INDEX = np.dtype(np.int64)  # of positions, counts and addresses
AMPERE = (8, 0)  # the compute capability of sm_80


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

    Operands broadcast. Beside more parts, the parts repeat in order. Beside wider lanes, each
    lane fills a part. So a value for each row, or for the whole call, is computed only once.
    """

    builder: ir.IRBuilder
    parts: tuple[ir.Value, ...]
    dtype: np.dtype
    width: int

    @property
    def value(self) -> ir.Value:
        (part,) = self.parts
        return part

    def map(self, emit: Callable[..., ir.Value], *others: Registers) -> Self:
        first, *rest = aligned(self, *others)
        parts = tuple(map(emit, first.parts, *(other.parts for other in rest)))
        return replace(self, parts=parts, width=first.width)

    def spread(self, width: int, parts: int = 1) -> Self:
        """Broadcast to `width` lanes, and to at least so many `parts`."""
        own = self.parts
        if width != self.width:
            lanes = range(self.width * len(own))
            own = self.shuffled([lane for lane in lanes for _ in range(width)], width).parts
        return replace(self, parts=own * max(parts // len(own), 1), width=width)

    def shuffled(self, order: Sequence[int], width: int) -> Self:
        """The lanes with these numbers, in parts of `width`. Each draws on two parts at most."""
        builder, number = self.builder, cgutils.int32_t

        def as_vector(part: ir.Value) -> ir.Value:
            if self.width > 1:
                return part
            return builder.insert_element(ir.VectorType(part.type, 1)(None), part, number(0))

        def gathered(wanted: Sequence[int]) -> ir.Value:
            places = [divmod(lane, self.width) for lane in wanted]
            sources = [*dict.fromkeys(part for part, _ in places)]
            first, last = (as_vector(self.parts[sources[i]]) for i in (0, -1))
            lanes = [sources.index(part) * self.width + lane for part, lane in places]
            if width == 1:
                return builder.extract_element(first, number(lanes[0]))
            return builder.shuffle_vector(first, last, ir.VectorType(number, width)(lanes))

        parts = tuple(gathered(order[i : i + width]) for i in range(0, len(order), width))
        return replace(self, parts=parts, width=width)

    def split(self, parts: int = 1) -> list[Self]:
        """Into values of so many `parts` each."""
        starts = range(0, len(self.parts), parts)
        return [replace(self, parts=self.parts[start : start + parts]) for start in starts]

    def like(self, other: Lanes | float) -> Lanes:
        """`other` as lanes: a Python number takes this type."""
        if isinstance(other, Lanes):
            return other
        return Lanes.constant(self.builder, other, self.dtype, self.width)


def aligned(*operands: Any) -> list[Any]:
    width = max(operand.width for operand in operands)
    wide = [x if x.width == width else x.spread(width) for x in operands]
    parts = max(len(x.parts) for x in wide)
    return [x if len(x.parts) == parts else x.spread(width, parts) for x in wide]


def joined(values: Sequence[R]) -> R:
    """Undoes `split`."""
    return replace(values[0], parts=tuple(part for value in values for part in value.parts))


class Mask(Registers):
    """A truth value per lane. `dtype` is that of the numbers that were compared."""

    def __and__(self, other: Mask) -> Mask:
        return self.map(self.builder.and_, other)

    def __or__(self, other: Mask) -> Mask:
        return self.map(self.builder.or_, other)

    def __xor__(self, other: Mask) -> Mask:
        return self.map(self.builder.xor, other)

    def __invert__(self) -> Mask:
        return self.map(lambda part: self.builder.xor(part, part.type(1)))

    def astype(self, dtype: DTypeLike) -> Lanes:
        """As 1 and 0."""
        one, zero = (Lanes.constant(self.builder, n, np.dtype(dtype), self.width) for n in (1, 0))
        return one.map(lambda a, mask, b: self.builder.select(mask, a, b), self, zero)


class Lanes(Registers):
    """Numbers of one type. A Python number beside them takes that type."""

    @classmethod
    def of(cls, builder: ir.IRBuilder, number: ir.Value, dtype: np.dtype = INDEX) -> Lanes:
        return cls(builder, (number,), dtype, 1)

    @classmethod
    def constant(
        cls, builder: ir.IRBuilder, number: float, dtype: np.dtype = INDEX, width: int = 1
    ) -> Lanes:
        with np.errstate(all="ignore"):
            element = llvm_type(dtype)(
                float(dtype.type(number)) if dtype.kind == "f" else int(number)
            )
        part = element if width == 1 else widen(element.type, width)([element] * width)
        return cls(builder, (part,), dtype, width)

    @property
    def precision(self) -> int:
        """The size of one lane in bits, which is what tables of coefficients are keyed by."""
        return 8 * self.dtype.itemsize

    @property
    def bits(self) -> Lanes:
        return self.view(f"i{self.dtype.itemsize}")

    @property
    def is_on_gpu(self) -> bool:
        return bool(self.builder.module.triple.startswith("nvptx"))

    @property
    def gpu_capability(self) -> tuple[int, int]:
        """The compute capability in a GPU kernel of our own. It is (0, 0) anywhere else."""
        return getattr(self.builder.module, "capability", (0, 0))

    def view(self, dtype: DTypeLike) -> Lanes:
        """The same bits, in lanes of any size."""
        dtype = np.dtype(dtype)
        return self._cast("bitcast", dtype, self.width * self.dtype.itemsize // dtype.itemsize)

    def astype(self, dtype: DTypeLike) -> Lanes:
        """Convert as C does. A float must be within the range of the integer that it becomes."""
        have, want = self.dtype, np.dtype(dtype)
        if have.itemsize == want.itemsize and (have.kind == "f") == (want.kind == "f"):
            return self.view(want)
        wider = want.itemsize > have.itemsize
        if have.kind == want.kind == "f":
            instruction = "fpext" if wider else "fptrunc"
        elif have.kind == "f":
            instruction = "fptosi" if want.kind == "i" else "fptoui"
        elif want.kind == "f":
            instruction = "sitofp" if have.kind == "i" else "uitofp"
        else:
            instruction = ("sext" if have.kind == "i" else "zext") if wider else "trunc"
        return self._cast(instruction, want, self.width)

    def call(self, intrinsic: str, *others: Lanes | float) -> Lanes:
        """Apply one of LLVM's intrinsics that take and give a single type."""

        def emit(*parts: ir.Value) -> ir.Value:
            kind = parts[0].type
            lanes = f"v{kind.count}" if isinstance(kind, ir.VectorType) else ""
            suffix = f"{lanes}{'f' if self.dtype.kind == 'f' else 'i'}{self.precision}"
            return call_named(self.builder, f"llvm.{intrinsic}.{suffix}", kind, *parts)

        return self.map(emit, *map(self.like, others))

    def ptx(self, instruction: str, dtype: np.dtype, *others: Lanes | float) -> Lanes:
        """Apply a GPU instruction whose operands have this type, and which gives a `dtype`."""
        registers, count = {"f": "f", "d": "d", "H": "h", "I": "r"}, 1 + len(others)
        signature = ir.FunctionType(llvm_type(dtype), [llvm_type(self.dtype)] * count)
        constraints = f"={registers[dtype.char]}" + f",{registers[self.dtype.char]}" * count
        text = f"{instruction} {', '.join(f'${i}' for i in range(count + 1))};"

        def emit(*operands: ir.Value) -> ir.Value:
            return self.builder.asm(signature, text, constraints, operands, False)

        return replace(self.map(emit, *map(self.like, others)), dtype=dtype)

    def _cast(self, instruction: str, dtype: np.dtype, width: int) -> Lanes:
        cast, kind = getattr(self.builder, instruction), llvm_type(dtype, width)
        return Lanes(self.builder, tuple(cast(part, kind) for part in self.parts), dtype, width)

    def _emit(self, instruction: str, other: Lanes | float) -> Lanes:
        emit = getattr(self.builder, "f" + instruction if self.dtype.kind == "f" else instruction)
        return self.map(emit, self.like(other))

    def _compare(self, relation: str, other: Lanes | float) -> Mask:
        floats = "fcmp_unordered" if relation == "!=" else "fcmp_ordered"
        instruction = {"f": floats, "i": "icmp_signed"}.get(self.dtype.kind, "icmp_unsigned")
        compared = self.map(partial(getattr(self.builder, instruction), relation), self.like(other))
        return Mask(self.builder, compared.parts, self.dtype, compared.width)

    def __add__(self, other: Lanes | float) -> Lanes:
        return self._emit("add", other)

    def __sub__(self, other: Lanes | float) -> Lanes:
        return self._emit("sub", other)

    def __mul__(self, other: Lanes | float) -> Lanes:
        # Only our own GPU kernels, which note their capability, forbid fusing a product with a sum.
        is_in_users_kernel = self.is_on_gpu and self.gpu_capability == (0, 0)
        if is_in_users_kernel and self.dtype.kind == "f":
            name, kind = f"llvm.nvvm.mul.rn.{self.dtype.char}", llvm_type(self.dtype)
            return self.map(partial(call_named, self.builder, name, kind), self.like(other))
        return self._emit("mul", other)

    def __truediv__(self, other: Lanes | float) -> Lanes:
        return self._emit("div", other)

    def __floordiv__(self, other: Lanes | int) -> Lanes:
        """Of integers that are not negative, as is `%`."""
        return self._emit("udiv", other)

    def __mod__(self, other: Lanes | int) -> Lanes:
        return self._emit("urem", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: float) -> Lanes:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Lanes:
        return self.like(other) / self

    def __neg__(self) -> Lanes:
        return -0.0 - self

    def __abs__(self) -> Lanes:
        if self.dtype == np.float32 and self.is_on_gpu and type(self.parts[0]) is not ir.Constant:
            return self.ptx("abs.f32", self.dtype)  # the instruction that uses it does it for free
        if self.dtype.kind == "f":
            return (self.bits & np.iinfo(self.bits.dtype).max).view(self.dtype)
        return self.map(lambda x, a, b: self.builder.select(a, b, x), self < 0, -self)

    def __and__(self, other: Lanes | int) -> Lanes:
        return self._emit("and_", other)

    def __or__(self, other: Lanes | int) -> Lanes:
        return self._emit("or_", other)

    def __xor__(self, other: Lanes | int) -> Lanes:
        return self._emit("xor", other)

    def __lshift__(self, places: Lanes | int) -> Lanes:
        return self._emit("shl", places)

    def __rshift__(self, places: Lanes | int) -> Lanes:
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
