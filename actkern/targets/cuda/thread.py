"""What one GPU thread can do. Its lanes are one wide, and each of its elements is a part."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from llvmlite import ir

from ...lanes import Lanes, Mask
from ...lanes.control import WORD, pointer
from ...lanes.storage import carrier
from ...lanes.values import call_named, joined, llvm_type
from ..kernel import Operand
from ..walk import Spacing

I32 = ir.IntType(32)
GLOBAL, SHARED = 1, 3  # address spaces
WARP = 32  # threads
VECTOR_BYTES, SECTOR_BYTES = 16, 32
Combine = Callable[[Lanes, Lanes], Lanes]


class Thread:
    def __init__(self, builder: ir.IRBuilder, words: Sequence[ir.Value]) -> None:
        self.builder = builder
        self._words = (Lanes.of(builder, word) for word in words)
        self.rank, self.block = (
            Lanes.of(builder, builder.zext(self._intrinsic(f"read.ptx.sreg.{name}.x", I32), WORD))
            for name in ("tid", "ctaid")
        )

    def words(self, count: int) -> list[Lanes]:
        """Takes the kernel's next arguments."""
        return [next(self._words) for _ in range(count)]

    def indices(self, number: Lanes, rank: int) -> list[Lanes]:
        """Split `number` by the next arguments: the extents from the innermost, less the last."""
        indices = []
        for extent in self.words(rank - 1):
            rest = number // extent
            indices.append(number - rest * extent)
            number = rest
        return [*indices, number][:rank]

    def wait_for_block(self) -> None:
        self._intrinsic("barrier0", ir.VoidType())

    def any_in_block(self, mask: Mask) -> Mask:
        votes = self._intrinsic("barrier0.or", I32, mask.astype("i4").value)
        return Lanes.of(self.builder, votes, np.dtype("i4")) != 0

    def join_cluster(self, blocks: int) -> None:
        """Has so many neighbouring blocks run together, and waits until they have all started."""
        module = self.builder.module
        note = module.add_metadata([self.builder.function, "cluster_dim_x", I32(blocks)])
        module.add_named_metadata("nvvm.annotations", note)
        self._cluster_barrier(".relaxed")

    def wait_for_cluster(self) -> None:
        self._cluster_barrier(".release")

    def _cluster_barrier(self, order: str) -> None:
        text = f"barrier.cluster.arrive{order}; barrier.cluster.wait;"
        call = self.builder.asm(ir.FunctionType(ir.VoidType(), []), text, "~{memory}", [], True)
        call.attributes.add("convergent")

    def send(self, value: Lanes, place: ir.Value, block: Lanes) -> None:
        """Stores a value at this place in the shared memory of another block of the cluster."""
        builder, bits = self.builder, max(value.precision, 32)
        word = value.view(f"u{value.dtype.itemsize}").astype(f"u{bits // 8}").value
        text = (
            "{ .reg .u32 there; mapa.shared::cluster.u32 there, $0, $1;"
            f" st.shared::cluster.u{value.precision} [there], $2; }}"
        )
        signature = ir.FunctionType(ir.VoidType(), [I32, I32, word.type])
        constraints = f"r,r,{'r' if bits == 32 else 'l'},~{{memory}}"
        operands = [builder.ptrtoint(place, I32), block.astype("u4").value, word]
        builder.asm(signature, text, constraints, operands, True)

    def _intrinsic(self, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        return call_named(self.builder, f"llvm.nvvm.{name}", result, *arguments)

    def from_partner(self, x: Lanes, distance: Lanes, members: Lanes) -> Lanes:
        """Give the `x` of the thread whose rank differs from this one's in the bit `distance`."""
        signature = ir.FunctionType(I32, [I32] * 3)
        text = "shfl.sync.bfly.b32 $0, $1, $2, 31, $3;"

        def swapped(word: ir.Value) -> ir.Value:
            operands = [word, distance.value, members.value]
            call = self.builder.asm(signature, text, "=r,r,r,r", operands, True)
            call.attributes.add("convergent")
            return call

        if x.dtype.itemsize < 4:
            return x.view(f"u{x.dtype.itemsize}").astype("u4").map(swapped).astype(x.dtype)
        return regrouped(regrouped(x, np.dtype("u4")).map(swapped), x.dtype)


def in_pairs(combine: Combine, values: list[Lanes]) -> Lanes:
    """Combines neighbours until one value is left. Their number is a power of two."""
    while len(values) > 1:
        values = [*map(combine, values[::2], values[1::2])]
    return values[0]


def regrouped(x: Lanes, dtype: np.dtype) -> Lanes:
    """Gives the same bits, least significant first, in parts of another size."""
    builder, have, want = x.builder, x.precision, 8 * dtype.itemsize
    words, kind = [builder.bitcast(part, ir.IntType(have)) for part in x.parts], ir.IntType(want)
    if want <= have:
        places = range(0, have, want)
        parts = [builder.trunc(builder.lshr(w, w.type(at)), kind) for w in words for at in places]
    else:
        parts = [kind(0)] * (len(words) * have // want)
        for i, word in enumerate(words):
            index, at = divmod(i * have, want)
            shifted = builder.shl(builder.zext(word, kind), kind(at))
            parts[index] = builder.or_(parts[index], shifted)
    return Lanes(builder, tuple(builder.bitcast(p, llvm_type(dtype)) for p in parts), dtype, 1)


def load(
    address: Lanes, dtype: np.dtype, count: int = 1, is_streamed: bool = False, space: int = GLOBAL
) -> Lanes:
    """Loads adjacent elements, which are aligned to their whole size or to `VECTOR_BYTES`.

    A whole vector that `is_streamed` is the first to leave the caches.
    """
    if is_streamed and dtype.itemsize * count == VECTOR_BYTES:
        return regrouped(_streamed_load(address), dtype)
    word, places = _accesses(address, dtype, count, space)
    builder, words = address.builder, []
    for place, size in places:
        value = builder.load(place, align=size)
        is_vector = isinstance(value.type, ir.VectorType)
        lanes = range(size // word.itemsize)
        words += [builder.extract_element(value, I32(i)) for i in lanes] if is_vector else [value]
    return regrouped(Lanes(builder, tuple(words), word, 1), dtype)


def store(address: Lanes, elements: Lanes, is_streamed: bool = False, space: int = GLOBAL) -> None:
    if is_streamed and elements.dtype.itemsize * len(elements.parts) == VECTOR_BYTES:
        _streamed_store(address, regrouped(elements, np.dtype("u4")))
        return
    word, places = _accesses(address, elements.dtype, len(elements.parts), space)
    builder, words = address.builder, iter(regrouped(elements, word).parts)
    for place, size in places:
        value = place.type.pointee(None)
        for i in range(size // word.itemsize):
            is_vector = isinstance(value.type, ir.VectorType)
            value = builder.insert_element(value, next(words), I32(i)) if is_vector else next(words)
        builder.store(value, place, align=size)


def prefetch(address: Lanes) -> None:
    """Asks the L2 cache for these bytes, and does not wait for them."""
    signature = ir.FunctionType(ir.VoidType(), [WORD])
    address.builder.asm(signature, "prefetch.global.L2 [$0];", "l", [address.value], True)


def _streamed_load(address: Lanes) -> Lanes:
    builder, signature = address.builder, ir.FunctionType(ir.LiteralStructType([I32] * 4), [WORD])
    text = "ld.global.cs.v4.u32 {$0, $1, $2, $3}, [$4];"
    call = builder.asm(signature, text, "=r,=r,=r,=r,l", [address.value], False)
    for promise in ("readonly", "nounwind"):  # so that LLVM drops one that is not needed
        call.attributes.add(promise)
    return Lanes(
        builder, tuple(builder.extract_value(call, i) for i in range(4)), np.dtype("u4"), 1
    )


def _streamed_store(address: Lanes, words: Lanes) -> None:
    signature = ir.FunctionType(ir.VoidType(), [WORD, *[I32] * 4])
    text = "st.global.cs.v4.u32 [$0], {$1, $2, $3, $4};"
    address.builder.asm(signature, text, "l,r,r,r,r,~{memory}", [address.value, *words.parts], True)


def _accesses(address: Lanes, dtype: np.dtype, count: int, space: int) -> tuple[np.dtype, list]:
    # As words: NVVM would split a vector of eight 16-bit elements into several accesses.
    total = dtype.itemsize * count
    size = min(total, VECTOR_BYTES)
    word = np.dtype(f"u{min(total, 8 if dtype.itemsize >= 8 else 4)}")
    kind = llvm_type(word, size // word.itemsize)
    return word, [(pointer(address + at, kind, space), size) for at in range(0, total, size)]


@dataclass(frozen=True, eq=False)
class Array:
    """An `Operand` as a thread sees it. A number's bits come with the launch, as its `address`."""

    dtype: np.dtype
    stored: np.dtype
    along: Spacing
    across: Spacing
    is_virtual: bool
    is_new: bool
    is_number: bool
    address: Lanes
    strides: list[Lanes]  # along the row, and then along the other loops
    space: int = GLOBAL
    is_out_of_phase: bool = False  # its vectors do not begin where those of the others do

    @classmethod
    def read(cls, thread: Thread, operand: Operand, is_number: bool, loops: int) -> "Array":
        if is_number:
            words = joined(thread.words(-(-operand.stored.itemsize // 8)))
            return cls(*operand, True, words, [])
        address, stride, *others = thread.words(loops + 2)
        if operand.along is not Spacing.ANY:
            stride = stride.like(
                operand.stored.itemsize if operand.along is Spacing.ADJACENT else 0
            )
        return cls(*operand, False, address, [stride, *others])

    def moved(self, indices: Sequence[Lanes]) -> "Array":
        """Moves to the row at these indices of the outer loops."""
        address = self.address
        for index, stride in zip(indices, self.strides[1:], strict=False):
            address = address + index * stride
        return replace(self, address=address)

    def shifted(self, shift: Lanes) -> "Array":
        return replace(self, address=self.address + shift)

    def ahead(self, count: Lanes | int) -> "Array":
        """Moves so many elements along the row."""
        return replace(self, address=self.at(count))

    def at(self, index: Lanes | int) -> Lanes:
        return self.address + self.strides[0] * index

    def load(self, index: Lanes | int, count: int = 1, is_streamed: bool = False) -> Lanes:
        """With a `count`, an array of adjacent elements must be aligned for it."""
        if self.is_number:
            return regrouped(self.address, carrier(self.stored)).split()[0]
        if count > 1 and self.along is Spacing.ANY:
            return joined([self.load(index + i) for i in range(count)])
        if self.is_virtual:
            return self.at(index).astype(self.stored)
        count = 1 if self.along is Spacing.NONE else count
        return load(self.at(index), carrier(self.stored), count, is_streamed, self.space)

    def gather(self, shift: Lanes) -> Lanes:
        return joined([replace(self, address=at).load(0) for at in (self.address + shift).split()])

    def store(self, index: Lanes | int, bits: Lanes, is_streamed: bool = False) -> None:
        if self.along is Spacing.ADJACENT:
            store(self.at(index), bits, is_streamed, self.space)
            return
        for i, element in enumerate(bits.split()):
            store(self.at(index + i), element, space=self.space)
