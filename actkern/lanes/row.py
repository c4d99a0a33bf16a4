"""What a kernel's program can do with its row, on any target.

A program is a plain function of a `Row`. It runs once, while compiling, and each of its calls of
`each`, `reduce`, `sum` and `maximum` emits one pass over the row. An elementwise program has a
single pass. Between passes, lanes hold one value for each row.

A program calls its operands by their names. Only one that takes any number of them, as a formula's
does, goes by their positions.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from math import inf
from typing import Any, NamedTuple

import numpy as np

from .control import Variable, when
from .operations import maximum, where
from .storage import cast, decode, encode, recoded
from .values import Lanes, Mask, aligned

Value = Callable[[], Lanes]  # emits the elements at the current step of a pass
Merge = Callable[[Sequence[Lanes], Sequence[Lanes]], list[Lanes]]
Key = str | int  # an operand's name, or its position
BLOCK = 8  # terms that are added plainly, before their sum joins a compensated one


class Program(partial):
    """A function with some options bound. Its `repr` names its machine code."""

    def __repr__(self) -> str:
        return f"{self.func.__module__}.{self.func.__qualname__}{self.args}{self.keywords}"


class Reduction(NamedTuple):
    combine: Callable[[Lanes, Lanes], Lanes]
    neutral: float  # an infinity stands for an integer type's limit

    def start(self, model: Lanes) -> Lanes:
        if model.dtype.kind == "f":
            return model.like(self.neutral)
        limits = np.iinfo(model.dtype)
        return model.like(min(max(self.neutral, limits.min), limits.max))


SUM = Reduction(Lanes.__add__, -0.0)
MAXIMUM = Reduction(maximum, -inf)  # it passes over a NaN: a later sum finds one more cheaply


def two_sum(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    """The rounded sum and its error, whichever of the two is larger."""
    rounded = a + b
    taken = rounded - a
    return rounded, (a - (rounded - taken)) + (b - taken)


def carried(sums: Iterable[Lanes], term: Lanes) -> tuple[Lanes, Lanes]:
    """Add to a sum that keeps its rounding error, so that the error does not grow with it."""
    total, error = sums
    if term.dtype.kind != "f":
        return total + term, error
    total, error = two_sum(total, term + error)
    return total, where(abs(total) < inf, error, 0)


class Accumulator:
    """A reduction under way, lane by lane. A sum is to be settled after each `BLOCK` of terms."""

    def __init__(self, reduction: Reduction, model: Lanes, is_one_block: bool = False) -> None:
        def variable(value: Lanes) -> Variable:
            return Variable(value.spread(model.width, len(model.parts)))

        self.reduction, self.block = reduction, variable(reduction.start(model))
        self.settled = [
            variable(model.like(0)) for _ in range(2 * (reduction is SUM and not is_one_block))
        ]

    def add(self, term: Lanes) -> None:
        self.block.set(self.reduction.combine(self.block.get(), term))

    def settle(self) -> None:
        if self.settled:
            total, error = self.settled
            rounded, lost = carried((total.get(), error.get()), self.block.get())
            total.set(rounded)
            error.set(lost)
            self.block.set(SUM.neutral)

    def get(self) -> Lanes:
        if not self.settled:
            return self.block.get() + 0 if self.reduction is SUM else self.block.get()
        total, error = self.settled
        return total.get() + (self.block.get() + error.get())


class Names(NamedTuple):
    """What a program calls its operands, in their order."""

    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    sums: tuple[str, ...] = ()


class Operands(list):
    """A list whose items can also be looked up by their `names`."""

    def __init__(self, items: Iterable[Any], names: Sequence[str] = ()) -> None:
        super().__init__(items)
        self.names = names

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(self.names.index(key) if isinstance(key, str) else key)


class Row(ABC):
    """Each of the `inputs`, `outputs` and `sums` has the `dtype` that the program sees, and the one
    that is `stored`. With `masked`, the last input says which elements of the outputs are written.
    """

    builder: Any
    inputs: Operands
    outputs: Operands
    sums: Operands  # each with the array of its rounding errors
    masked: bool
    can_limit: bool = False
    has_parts: bool = False  # the row is too long to hold, so each pass would read it again

    def has(self, name: str) -> bool:
        """Tells if the call has this operand, for one that a program can do without."""
        return name in (*self.inputs.names, *self.outputs.names, *self.sums.names)

    def read(self, key: Key, shift: Lanes | None = None) -> Lanes:
        """An input's values: in a pass its elements, and anywhere its value for the row.

        A `shift` moves its address by so many bytes. It is one for each row, if the input varies
        along the row. The program must see to it that the element exists, in spare lanes too.
        """
        operand = self.inputs[key]
        stored = self._load(operand) if shift is None else self._load_shifted(operand, shift)
        values = decode(stored, operand.stored)
        return values if operand.stored == operand.dtype else cast(values, operand.dtype)

    def read_bits(self, key: Key) -> Lanes:
        """`read`, in the form that an array stores."""
        operand = self.inputs[key]
        return recoded(self._load(operand), operand.stored, operand.dtype)

    def read_bits_where(self, key: Key, is_needed: Mask) -> Lanes:
        """As `read_bits`, but the elements that are not needed may be anything, and go unread."""
        operand = self.inputs[key]
        return recoded(self._load_where(operand, is_needed), operand.stored, operand.dtype)

    def prefetch(self, key: Key, shift: Lanes) -> None:
        """A hint that this step will later be read with that `shift`."""
        return

    def write(self, key: Key, y: Lanes, shift: Lanes | None = None) -> None:
        """In a pass an output's elements, and between passes its value for the row.

        A `shift` is as for `read`, in a job that takes one row at a time.
        """
        self.write_bits(key, encode(y, self.outputs[key].dtype), shift)

    def write_bits(self, key: Key, bits: Lanes, shift: Lanes | None = None) -> None:
        operand = self.outputs[key] if shift is None else self.outputs[key].shifted(shift)
        bits = recoded(bits, operand.dtype, operand.stored)
        if self.masked:
            old = 0 if operand.is_new else self._load(operand)
            bits = where(self.read(-1) != 0, bits, old)
        self._store(operand, bits)

    def add(self, key: Key, term: Lanes) -> None:
        """As `write`, but into one of the `sums`, which many rows may share."""
        self._add_to(self.sums[key], term.astype(self.sums[key][0].dtype))

    def store(self, value: Value, key: Key = 0) -> None:
        self.each(lambda: self.write(key, value()))

    def sum(self, value: Value) -> Lanes:
        return self.reduce(lambda: [value()], SUM)[0]

    def maximum(self, value: Value) -> Lanes:
        return self.reduce(lambda: [value()], MAXIMUM)[0]

    def once(self, body: Callable[[], object]) -> None:
        """Work on inputs that are the same for every row. It comes before any pass."""
        body()

    def keep(self, value: Value) -> Value:
        """`value`, saved from its first pass where there is room. That pass must always run."""
        return value

    def limit(self, start: Lanes, stop: Lanes) -> None:
        """Confine the later passes to this part of the row. It needs `can_limit`."""
        raise NotImplementedError

    def join(self, piece: Lanes, pieces: Lanes) -> None:
        """Makes this row that `piece` of so many neighbours, which the later reductions span."""
        raise NotImplementedError

    @abstractmethod
    def each(self, body: Callable[[], object]) -> None:
        """A pass. The `body` may be emitted several times, at different widths."""

    def reduce(self, terms: Callable[[], Sequence[Lanes]], *reductions: Reduction) -> list[Lanes]:
        """A pass that reduces each of the `terms` along the row, in a fixed order."""
        raise NotImplementedError

    def in_parts(self, summarise: Callable[[], Sequence[Lanes]], merge: Merge) -> list[Lanes]:
        """Reads the row once, a part at a time, however many reductions `summarise` makes.

        Within it the row is just that part. `merge` makes one summary of two, and gives the same
        for them in either order. It needs `has_parts`, and nothing can be kept from a part.
        """
        raise NotImplementedError

    def any(self, mask: Mask) -> Mask:
        """For a branch round a pass, which all the rows that are worked on together must take."""
        return mask

    def seldom(self, mask: Mask) -> AbstractContextManager[None]:
        """``with row.seldom(mask):`` runs its passes if `any` row needs them."""
        return when(self.any(mask), likely=False)

    def branch(self, mask: Mask, body: Callable[[bool], object]) -> None:
        """``body(True)`` if `any` row needs it, which is seldom, and else ``body(False)``.

        For a row outside the `mask`, both must give the same.
        """
        is_usual = Variable(Lanes.constant(self.builder, 1))
        with self.seldom(mask):
            body(True)
            is_usual.set(0)
        with when(is_usual.get() != 0, likely=True):
            body(False)

    @abstractmethod
    def _load(self, operand: Any) -> Lanes: ...

    def _load_where(self, operand: Any, is_needed: Mask) -> Lanes:
        return self._load(operand)

    def _load_shifted(self, operand: Any, shift: Lanes) -> Lanes:
        raise NotImplementedError

    @abstractmethod
    def _store(self, operand: Any, bits: Lanes) -> None: ...

    def _add_to(self, pair: tuple[Any, Any], term: Lanes) -> None:
        raise NotImplementedError


def amended(
    row: Row, mask: Mask, careful: Callable[[], Sequence[Lanes]], usual: Sequence[Lanes]
) -> list[Lanes]:
    """Values for each row: `careful` ones in the `mask`. Their passes run only if some row is."""
    held = [Variable(aligned(x, mask)[0]) for x in usual]
    with row.seldom(mask):
        for variable, x in zip(held, careful(), strict=True):
            variable.set(where(mask, x, variable.get()))
    return [variable.get() for variable in held]
