"""Variables, branches, loops and memory: what code on lanes needs beyond arithmetic."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import reduce

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numpy.typing import DTypeLike

from .values import INDEX, Lanes, Mask, call_named, llvm_type

WORD = llvm_type(INDEX)
CACHE_LINE = 64


class Variable:
    """Lanes that a loop or a branch updates. They keep the shape of the `initial` ones."""

    def __init__(self, initial: Lanes) -> None:
        self._model, self._builder = initial, initial.builder
        self._places = [_at_entry(self._builder).alloca(part.type) for part in initial.parts]
        self.set(initial)

    def get(self) -> Lanes:
        return replace(self._model, parts=tuple(map(self._builder.load, self._places)))

    def set(self, value: Lanes | float) -> None:
        lanes = self._model.like(value).spread(self._model.width, len(self._places))
        for part, place in zip(lanes.parts, self._places, strict=True):
            self._builder.store(part, place)

    def add(self, step: Lanes | float) -> Lanes:
        """Gives the value from before."""
        before = self.get()
        self.set(before + step)
        return before


def _at_entry(builder: ir.IRBuilder) -> ir.IRBuilder:
    """What is allocated in a function's first block becomes a register or a fixed slot."""
    if builder.block is not (entry := builder.function.entry_basic_block):
        builder = ir.IRBuilder(entry)
        builder.position_at_start(entry)
    return builder


def any_lane(mask: Mask) -> ir.Value:
    packed = mask.builder.bitcast(reduce(mask.builder.or_, mask.parts), ir.IntType(mask.width))
    return mask.builder.icmp_unsigned("!=", packed, packed.type(0))


def when(mask: Mask, likely: bool | None = None) -> AbstractContextManager[None]:
    """``with when(mask):`` runs its block if any lane is true."""
    return mask.builder.if_then(any_lane(mask), likely)


def either(mask: Mask, likely: bool | None = None) -> AbstractContextManager[tuple]:
    """``with either(mask) as (then, otherwise):`` gives a ``with`` block for each outcome."""
    return mask.builder.if_else(any_lane(mask), likely)


def choose(
    mask: Mask,
    then: Callable[[], Lanes],
    otherwise: Callable[[], Lanes],
    likely: bool | None = None,
) -> Lanes:
    """``then() if any lane is true else otherwise()``, which have one shape."""
    with either(mask, likely) as (true, false):
        with true:
            result = Variable(then())
        with false:
            result.set(otherwise())
    return result.get()


@contextmanager
def repeating(builder: ir.IRBuilder, holds: Callable[[], Mask]) -> Iterator[None]:
    """``while holds():``"""
    test, body, end = (builder.append_basic_block(name) for name in ("test", "body", "end"))
    builder.branch(test)
    builder.position_at_end(test)
    builder.cbranch(any_lane(holds()), body, end)
    builder.position_at_end(body)
    yield
    builder.branch(test)
    builder.position_at_end(end)


@contextmanager
def counting(start: Lanes | int, stop: Lanes, step: Lanes | int = 1) -> Iterator[Lanes]:
    """``for index in range(start, stop, step):``"""
    index = Variable(stop.like(start))
    with repeating(stop.builder, lambda: index.get() < stop):
        yield index.get()
        index.add(step)


def on_stack(builder: ir.IRBuilder, size: int) -> Lanes:
    """The address of so many bytes."""
    entry = _at_entry(builder)
    memory = entry.alloca(ir.ArrayType(cgutils.int8_t, size))
    memory.align = CACHE_LINE
    return Lanes.of(builder, entry.ptrtoint(memory, WORD))


def pointer(address: Lanes, kind: ir.Type = cgutils.int8_t, space: int = 0) -> ir.Value:
    return address.builder.inttoptr(address.value, kind.as_pointer(space))


def load(address: Lanes, dtype: DTypeLike = INDEX, width: int = 1, parts: int = 1) -> Lanes:
    """Adjacent elements, with any alignment."""
    builder, dtype = address.builder, np.dtype(dtype)
    first = pointer(address, llvm_type(dtype, width))
    places = (builder.gep(first, [WORD(part)]) for part in range(parts))
    return Lanes(builder, tuple(builder.load(place, align=1) for place in places), dtype, width)


def store(address: Lanes, lanes: Lanes, past_cache: bool = False) -> None:
    """To go `past_cache`, straight to memory, the address must be aligned to a part."""
    builder, first = address.builder, pointer(address, llvm_type(lanes.dtype, lanes.width))
    alignment = min(lanes.width * lanes.dtype.itemsize, CACHE_LINE) if past_cache else 1
    for i, part in enumerate(lanes.parts):
        stored = builder.store(part, builder.gep(first, [WORD(i)]), align=alignment)
        if past_cache:
            stored.set_metadata("nontemporal", builder.module.add_metadata([cgutils.int32_t(1)]))


class Words:
    """An array of 64-bit integers at an address."""

    def __init__(self, address: Lanes) -> None:
        self.address = address

    @classmethod
    def on_stack(cls, count: Lanes) -> "Words":
        """Not in a loop: the memory stays until the function returns."""
        builder = count.builder
        return cls(Lanes.of(builder, builder.ptrtoint(builder.alloca(WORD, count.value), WORD)))

    def at(self, index: Lanes | int) -> Lanes:
        return self.address + index * INDEX.itemsize

    def __getitem__(self, index: Lanes | int) -> Lanes:
        return load(self.at(index))

    def __setitem__(self, index: Lanes | int, value: Lanes | int) -> None:
        store(self.at(index), self.address.like(value))


def call(function: str | Lanes, first: Lanes, *rest: Lanes | int) -> Lanes:
    """Call a C function, by name or address, that takes and gives integers and pointers."""
    builder, arguments = first.builder, [first.like(each).value for each in (first, *rest)]
    if isinstance(function, str):
        return Lanes.of(builder, call_named(builder, function, WORD, *arguments))
    signature = ir.FunctionType(WORD, [WORD] * len(arguments))
    return Lanes.of(builder, builder.call(pointer(function, signature), arguments))


def address_named(builder: ir.IRBuilder, name: str) -> Lanes:
    """Of a function or a variable, in this module or outside it."""
    known = builder.module.globals.get(name) or ir.GlobalVariable(builder.module, WORD, name)
    return Lanes.of(builder, builder.ptrtoint(known, WORD))


def define(module: ir.Module, name: str, count: int) -> list[Lanes]:
    """Begin a function of the kind that `call` takes, and give its `count` arguments."""
    function = ir.Function(module, ir.FunctionType(WORD, [WORD] * count), name)
    builder = ir.IRBuilder(function.append_basic_block())
    return [Lanes.of(builder, argument) for argument in function.args]


def leave(result: Lanes) -> None:
    """``return result``"""
    result.builder.ret(result.value)
