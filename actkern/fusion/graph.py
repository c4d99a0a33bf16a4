"""A formula as a graph, in which every value has its type and its shape."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from math import prod
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from .. import dtypes
from ..definition import Default

Shape = tuple[int, ...]
Item = TypeVar("Item", bound=Hashable)
CHEAP, DIVISION, COSTLY = 1, 4, 16  # roughly in instructions


class Kind(Enum):
    """With what a node's `detail` is."""

    ARGUMENT = auto()  # a `Given`
    NUMBER = auto()  # a `Number`
    EXTENT = auto()  # the size of a dimension, which a plan reads anew in each call
    INDEX = auto()  # of each element, along the one dimension
    CAST = auto()  # whether it rounds to 16 bits
    RESHAPE = auto()  # adds or drops dimensions of one element; anything that sets it apart
    BROADCAST = auto()
    APPLY = auto()  # a `Function`
    REDUCE = auto()  # a `Reduce`


class Given(NamedTuple):
    position: int
    integer: int = 0  # a Python int of the argument's sign and bit length


@dataclass(frozen=True)
class Number:
    text: str  # which tells -0.0 from 0.0, and equals itself for a NaN
    value: Any = field(compare=False, repr=False)
    is_default: bool = field(default=False, repr=False)


@dataclass(frozen=True)
class Function:
    """Of lanes, element by element. Its `name` stands for its code."""

    name: str
    emit: Callable[..., Any] = field(compare=False, repr=False)
    cost: int = field(default=CHEAP, compare=False, repr=False)
    # For each operand, dy times the slope, or None for 0. With none at all, there is no gradient.
    slopes: Sequence[Any] = field(default=(), compare=False, repr=False)
    chooses: bool = field(default=False, compare=False, repr=False)  # as a `Definition` may


class Reduce(NamedTuple):
    """Work along axes, which stay: with one element, unless the result is a whole row."""

    name: str
    axes: tuple[int, ...]  # counted from the end
    program: Any = None  # an inlined row program, if it is not a plain sum, max or min
    output: int = 0  # which of the program's


@dataclass(frozen=True, eq=False)
class Node:
    """Equal nodes are one object, so nothing is computed twice."""

    kind: Kind
    detail: Any
    operands: tuple[Node, ...]
    dtype: np.dtype  # NumPy's. A 16-bit float is held in float32, unrounded
    shape: Shape = ()
    is_weak: bool = False  # a Python number

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def held(self) -> np.dtype:
        return dtypes.compute_type(self.dtype)

    @property
    def is_float(self) -> bool:
        return dtypes.is_float(self.dtype)

    def as_array(self) -> Node:
        """Return the same value with a say in promotion, which a Python number lacks."""
        if not self.is_weak:
            return self
        return interned(Node(Kind.RESHAPE, None, (self,), self.dtype, self.shape))


_nodes: WeakValueDictionary[Hashable, Node] = WeakValueDictionary()


def interned(made: Node) -> Node:
    return _nodes.setdefault(tuple(vars(made).values()), made)


def node(
    kind: Kind,
    detail: Any,
    operands: Sequence[Node],
    dtype: np.dtype,
    shape: Shape,
    is_weak: bool = False,
) -> Node:
    return interned(Node(kind, detail, tuple(operands), dtype, shape, is_weak))


def as_node(value: Any) -> Node:
    if isinstance(value, Node):
        return value
    is_weak = dtypes.is_weak(value)
    kind = bool if isinstance(value, bool) else np.int64 if isinstance(value, int) else float
    dtype = dtypes.native(np.dtype(kind) if is_weak else value.dtype)
    exact = float(value) if dtypes.is_float(dtype) else int(value)
    number = Number(repr(exact), exact, type(value) is Default)
    return interned(Node(Kind.NUMBER, number, (), dtype, is_weak=is_weak))


def extent(count: int) -> Node:
    """Gives the size of a dimension, as a Python int."""
    if count == 1:
        return as_node(1)
    return interned(Node(Kind.EXTENT, count, (), np.dtype(np.int64), is_weak=True))


def reshaped(x: Node, shape: Shape, mark: Hashable = None) -> Node:
    if shape == x.shape and mark is None:
        return x
    return node(Kind.RESHAPE, mark, [x], x.dtype, shape, x.is_weak and not shape)


def broadcast(x: Node, shape: Shape) -> Node:
    return x if shape == x.shape else node(Kind.BROADCAST, None, [x], x.dtype, shape)


def common_shape(nodes: Iterable[Node]) -> Shape:
    shapes = [x.shape for x in nodes]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = ", ".join(str(shape) for shape in shapes if shape)
        raise ValueError(f"these shapes must broadcast together: {listed}") from None


def ordered(roots: Iterable[Item], below: Callable[[Item], Iterable[Item]]) -> list[Item]:
    """Lists all that they lead to, each after what is `below` it. Recursion would go too deep."""
    done: dict[Item, None] = {}
    stack = [(root, False) for root in reversed([*roots])]
    while stack:
        item, is_opened = stack.pop()
        if is_opened:
            done[item] = None
        elif item not in done:
            stack += [(item, True), *((lower, False) for lower in reversed([*below(item)]))]
    return [*done]


def ancestry(roots: Iterable[Node]) -> list[Node]:
    return ordered(roots, lambda x: x.operands)
