"""Numbers the elements of arrays that broadcast together, and finds each one's address again."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from .thread import Thread

Shape = tuple[int, ...]


class Walk(NamedTuple):
    """Innermost axis first. Ranks are padded to powers of two, so that few kernels serve all."""

    extents: Shape
    strides: tuple[Shape, ...]  # for each array


def strides_over(rank: int, shape: Shape, strides: Shape) -> Shape:
    own = (step if extent > 1 else 0 for extent, step in zip(shape, strides, strict=True))
    return (*[0] * (rank - len(shape)), *own)


@lru_cache(maxsize=256)
def plan(shape: Shape, strides: tuple[Shape, ...]) -> Walk:
    """In the memory order of the last array, with the axes merged that every array lets merge."""
    axes: list[tuple[int, Shape]] = []
    for extent, *steps in sorted(zip(shape, *strides, strict=True), key=lambda axis: abs(axis[-1])):
        if axes and steps == [step * axes[-1][0] for step in axes[-1][1]]:
            axes[-1] = (axes[-1][0] * extent, axes[-1][1])
        elif extent > 1:
            axes.append((extent, tuple(steps)))
    rank = 1 << max(len(axes) - 1, 0).bit_length()
    axes += [(1, (0,) * len(strides))] * (rank - len(axes))
    return Walk(tuple(extent for extent, _ in axes), tuple(zip(*(s for _, s in axes), strict=True)))


def words_of(number: np.ndarray) -> list[int]:
    """A number's bits, to pass with a launch."""
    return np.frombuffer(number.tobytes().ljust(8, b"\0"), np.int64).tolist()


def read_indices(thread: Thread, number: ir.Value, rank: int) -> list[ir.Value]:
    """Split `number` by the next arguments, which are all the extents but the outermost."""
    builder, indices = thread.builder, []
    for _ in range(rank - 1):
        extent = next(thread.words)
        rest = builder.udiv(number, extent)
        indices.append(builder.sub(number, builder.mul(rest, extent)))
        number = rest
    return [*indices, number]


def read_address(thread: Thread, indices: Sequence[ir.Value]) -> tuple[ir.Value, Any]:
    """The element at `indices` of the array in the next arguments, and its innermost stride."""
    address, strides = next(thread.words), [next(thread.words) for _ in indices]
    for index, stride in zip(indices, strides, strict=True):
        address = thread.builder.add(address, thread.builder.mul(index, stride))
    return address, strides[0]
