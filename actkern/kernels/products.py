"""Products with a sparse matrix. A program's row is a row of the dense operands.

Those lie all over memory, so each program asks for the one that it will need some entries later.
A job's "rows" are shares of the work, each from FIRST to STOP.
"""

from collections.abc import Callable
from functools import partial

from ..lanes import Lanes, clamp, fma, maximum, minimum
from ..lanes.control import Variable, counting, repeating, when
from ..lanes.row import Row

# The inputs. A stride is from row to row, and LAST is the number of the last entry. MINOR has an
# index for each entry; MAJOR has the other, or the pointers.
X, Y, X_STRIDE, Y_STRIDE, LAST, MINOR, MAJOR, VALUES, FIRST, STOP, EXTRA = range(11)
AHEAD = 16  # entries
LONGEST = 4096  # entries that are added up in one run


def _item(row: Row, position: int, index: Lanes) -> Lanes:
    return row.read(position, index * row.inputs[position].stored.itemsize)


def _later(row: Row, position: int, entry: Lanes) -> Lanes:
    return _item(row, position, minimum(entry + AHEAD, row.read(LAST)))


def _shift(row: Row, dense: int, index: Lanes, is_vector: bool = False) -> Lanes:
    return index * (row.inputs[dense].stored.itemsize if is_vector else row.read(X_STRIDE + dense))


def _each_entry(
    row: Row, start: Lanes, stop: Lanes, major: Lanes | None, body: Callable[[Lanes, Lanes], None]
) -> None:
    """``body(entry, its major index)``. With pointers, `major` is that of the first, or less."""
    if major is None:
        with counting(start, stop) as entry:
            body(entry, _item(row, MAJOR, entry))
        return
    done, following = Variable(start), Variable(major)
    with repeating(row.builder, lambda: done.get() < stop):
        index = following.add(1)
        end = minimum(_item(row, MAJOR, index + 1), stop)
        with counting(done.get(), end) as entry:
            body(entry, index)
        done.set(end)


def by_rows(row: Row, is_vector: bool) -> None:
    """Some rows of Y, each from its first `LONGEST` entries. Its sums stay in registers.

    A row's entries run from its MAJOR pointer to the one in EXTRA.
    """

    def term(entry: Lanes) -> tuple[Lanes, Lanes]:
        x = row.read(X, _shift(row, X, _item(row, MINOR, entry), is_vector))
        return x, _item(row, VALUES, entry)

    def step() -> None:
        before = row.builder.block
        with counting(start, stop) as entry:
            row.prefetch(X, _shift(row, X, _later(row, MINOR, entry)))
            x, value = term(entry)
            with row.builder.goto_block(before):
                total = Variable(x.like(0).spread(x.width, len(x.parts)))
            total.set(fma(x, value, total.get()))
        row.write(0, total.get(), _shift(row, Y, i))

    def dot() -> None:
        """In two chains, or each addition would wait for the last."""
        even, odd = (Variable(Lanes.constant(row.builder, 0, row.inputs[X].dtype)) for _ in "eo")
        with counting(start, stop - 1, 2) as entry:
            even.set(fma(*term(entry), even.get()))
            odd.set(fma(*term(entry + 1), odd.get()))
        # The last is read whether or not it is left over, to spare an unpredictable branch.
        wanted = -((stop - start) & 1).astype(even.get().bits.dtype)
        x, value = ((each.bits & wanted).view(each.dtype) for each in term(maximum(stop - 1, 0)))
        row.write(0, fma(x, value, even.get()) + odd.get(), _shift(row, Y, i))

    with counting(row.read(FIRST), row.read(STOP)) as i:
        start = _item(row, MAJOR, i)
        stop = minimum(_item(row, EXTRA, i), start + LONGEST)
        dot() if is_vector else row.each(step)


def scattered(row: Row, is_vector: bool, is_compressed: bool) -> None:
    """Adds to some rows of Y, entry by entry. MINOR has the entries' rows."""
    first, stop = row.read(FIRST), row.read(STOP)

    def ask(entry: Lanes) -> None:
        row.prefetch(Y, _shift(row, Y, clamp(_later(row, MINOR, entry), first, stop - 1)))
        if not is_compressed:
            row.prefetch(X, _shift(row, X, _later(row, MAJOR, entry)))

    def add(entry: Lanes, column: Lanes) -> None:
        i, value = _item(row, MINOR, entry), _item(row, VALUES, entry)

        def step() -> None:
            x, place = row.read(X, _shift(row, X, column, is_vector)), _shift(row, Y, i)
            row.write(0, fma(x, value, row.read(Y, place)), place)

        if not is_vector:
            row.each(partial(ask, entry))
        with when((i >= first) & (i < stop), likely=True):
            step() if is_vector else row.each(step)

    zero = first.like(0)
    _each_entry(row, zero, row.read(LAST) + 1, zero if is_compressed else None, add)


def sampled(row: Row, is_compressed: bool) -> None:
    """For some entries, the dot product of the rows of X and Y that MAJOR and MINOR name.

    With pointers, EXTRA has the first entry's major index.
    """

    def dot(entry: Lanes, major: Lanes) -> None:
        minor = _item(row, MINOR, entry)

        def term() -> Lanes:
            row.prefetch(Y, _shift(row, Y, _later(row, MINOR, entry)))
            if not is_compressed:
                row.prefetch(X, _shift(row, X, _later(row, MAJOR, entry)))
            return row.read(X, _shift(row, X, major)) * row.read(Y, _shift(row, Y, minor))

        row.write(0, row.sum(term), entry * row.outputs[0].stored.itemsize)

    _each_entry(
        row, row.read(FIRST), row.read(STOP), row.read(EXTRA) if is_compressed else None, dot
    )
