"""Products with a sparse matrix. A program's row is a row of the dense operands.

Those lie all over memory, so each program asks for the one that it will need some entries later.
A job's "rows" are usually shares of the work, each from `first` to `stop`. The dense matrices `x`
and `y` come with their strides from row to row, and `last` is the last entry's number. Each entry
has a `minor` index, and `major` has either its other index or the pointers.
"""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

from ..lanes import Lanes, clamp, fma, maximum, minimum, where
from ..lanes.control import Variable, counting, repeating, when
from ..lanes.row import Row
from .indices import count_up_to, item

AHEAD, AHEAD_ON_GPU = 16, 2  # entries


def _item(row: Row, name: str, index: Lanes) -> Lanes:
    return row.read(name, index * row.inputs[name].stored.itemsize)


def _later(row: Row, name: str, entry: Lanes) -> Lanes:
    ahead = AHEAD_ON_GPU if entry.is_on_gpu else AHEAD
    return _item(row, name, minimum(entry + ahead, row.read("last")))


def _shift(row: Row, name: str, index: Lanes, is_vector: bool = False) -> Lanes:
    return index * (row.inputs[name].stored.itemsize if is_vector else row.read(f"{name}_stride"))


def _each_entry(
    row: Row, start: Lanes, stop: Lanes, major: Lanes | None, body: Callable[[Lanes, Lanes], None]
) -> None:
    """Runs ``body(entry, its major index)``. With pointers, `major` is at most the first's."""
    if major is None:
        with counting(start, stop) as entry:
            body(entry, _item(row, "major", entry))
        return
    done, following = Variable(start), Variable(major)
    with repeating(row.builder, lambda: done.get() < stop):
        index = following.add(1)
        end = minimum(_item(row, "major", index + 1), stop)
        with counting(done.get(), end) as entry:
            body(entry, index)
        done.set(end)


def _later_run(row: Row, stretch: Lanes, longest: int) -> tuple[Lanes, Lanes]:
    """Rows are cut into runs of `longest` entries, which is a power of two.

    In each stretch of so many entries, one run at most begins that is not its row's first. This
    gives where that begins, and where its row ends. If there is none, both are the same.
    """
    edge = stretch * longest
    following = count_up_to(row, "major", edge)
    start, end = item(row, "major", following - 1), item(row, "major", following)
    return where(start == edge, end, minimum(edge + (start & (longest - 1)), end)), end


def by_rows(row: Row, is_vector: bool, longest: int, is_later: bool) -> None:
    """Writes rows of `y`, each from `longest` entries at most, with the sums in registers.

    If it `is_later`, those are the later runs of long rows. Otherwise they are each row's first
    entries, and to them are added the `sums` of its later runs. Without shares, a job's row is the
    one with its `number`. Given the `last_column`, no index can make it read out of bounds.
    """

    def within(index: Lanes, last: Lanes) -> Lanes:
        return minimum(index.view("u8"), last.view("u8")).view(index.dtype)

    def write(total: Variable) -> None:
        if row.has("sums"):
            with counting(start + longest, end, longest) as begin:
                total.add(row.read("sums", _shift(row, "sums", begin // longest)))
        row.write("out", total.get(), _shift(row, "y", i) if has_shares else None)

    def term(entry: Lanes) -> tuple[Lanes, Lanes]:
        column = _item(row, "minor", entry)
        if is_guarded:
            column = within(column, row.read("last_column"))
        return row.read("x", _shift(row, "x", column, is_vector)), _item(row, "values", entry)

    def step() -> None:
        before = row.builder.block
        with counting(start, stop) as entry:
            row.prefetch("x", _shift(row, "x", _later(row, "minor", entry)))
            x, value = term(entry)
            with row.builder.goto_block(before):
                total = Variable(x.like(0).spread(x.width, len(x.parts)))
            total.set(fma(x, value, total.get()))
        write(total)

    def dot() -> None:
        """Adds in two chains, or each addition would wait for the last."""
        zero = Lanes.constant(row.builder, 0, row.inputs["x"].dtype)
        even, odd = Variable(zero), Variable(zero)
        with counting(start, stop - 1, 2) as entry:
            even.set(fma(*term(entry), even.get()))
            odd.set(fma(*term(entry + 1), odd.get()))
        # The last is read whether or not it is left over, to spare an unpredictable branch.
        wanted = -((stop - start) & 1).astype(even.get().bits.dtype)
        x, value = ((part.bits & wanted).view(part.dtype) for part in term(maximum(stop - 1, 0)))
        write(Variable(fma(x, value, even.get()) + odd.get()))

    has_shares, is_guarded = row.has("first"), row.has("last_column")
    own_rows: Any = (
        counting(row.read("first"), row.read("stop"))
        if has_shares
        else nullcontext(row.read("number"))
    )
    with own_rows as i:
        if is_later:
            start, end = _later_run(row, i, longest)
        else:
            start, end = _item(row, "major", i), _item(row, "major", i + 1)
        if is_guarded:
            start, end = (within(place, row.read("last") + 1) for place in (start, end))
        stop = minimum(end, start + longest)
        dot() if is_vector else row.each(step)


def scattered(row: Row, is_vector: bool, is_compressed: bool) -> None:
    """Adds to some rows of `y`, entry by entry. An entry's `minor` index is its row."""
    first, stop = row.read("first"), row.read("stop")

    def ask(entry: Lanes) -> None:
        row.prefetch("y", _shift(row, "y", clamp(_later(row, "minor", entry), first, stop - 1)))
        if not is_compressed:
            row.prefetch("x", _shift(row, "x", _later(row, "major", entry)))

    def add(entry: Lanes, column: Lanes) -> None:
        i, value = _item(row, "minor", entry), _item(row, "values", entry)

        def step() -> None:
            x, place = row.read("x", _shift(row, "x", column, is_vector)), _shift(row, "y", i)
            row.write("out", fma(x, value, row.read("y", place)), place)

        if not is_vector:
            row.each(partial(ask, entry))
        with when((i >= first) & (i < stop), likely=True):
            step() if is_vector else row.each(step)

    zero = first.like(0)
    _each_entry(row, zero, row.read("last") + 1, zero if is_compressed else None, add)


def sampled(row: Row, is_compressed: bool) -> None:
    """Writes some entries' dot products of the rows of `x` and `y` that `major` and `minor` name.

    With pointers, `first_major` is the first entry's major index.
    """

    def dot(entry: Lanes, major: Lanes) -> None:
        minor = _item(row, "minor", entry)

        def term() -> Lanes:
            row.prefetch("y", _shift(row, "y", _later(row, "minor", entry)))
            if not is_compressed:
                row.prefetch("x", _shift(row, "x", _later(row, "major", entry)))
            return row.read("x", _shift(row, "x", major)) * row.read("y", _shift(row, "y", minor))

        row.write("out", row.sum(term), entry * row.outputs["out"].stored.itemsize)

    first_major = row.read("first_major") if is_compressed else None
    _each_entry(row, row.read("first"), row.read("stop"), first_major, dot)
