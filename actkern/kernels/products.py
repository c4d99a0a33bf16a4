"""Products with a sparse matrix. A program's row is a row of the dense operands.

Those lie all over memory, so each program asks for the one that it will need some entries later.
A job's "rows" are shares of the work, each from `first` to `stop`. Every program has the dense
matrices `x` and `y`, their strides from row to row, and the number of the `last` entry. Each entry
has a `minor` index, and `major` has either its other index or the pointers.
"""

from collections.abc import Callable
from functools import partial

from ..lanes import Lanes, clamp, fma, maximum, minimum
from ..lanes.control import Variable, counting, repeating, when
from ..lanes.row import Row

AHEAD = 16  # entries


def _item(row: Row, name: str, index: Lanes) -> Lanes:
    return row.read(name, index * row.inputs[name].stored.itemsize)


def _later(row: Row, name: str, entry: Lanes) -> Lanes:
    return _item(row, name, minimum(entry + AHEAD, row.read("last")))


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


def by_rows(row: Row, is_vector: bool, longest: int) -> None:
    """Writes some rows of `y`, each from its first `longest` entries, with the sums in registers.

    A row's entries run from its pointer in `major` to the one in `ends`. To those are added the
    `sums` of its later runs, each of which is in the row for the stretch where it begins.
    """

    def write(total: Variable) -> None:
        if row.has("sums"):
            with counting(start + longest, end, longest) as begin:
                total.add(row.read("sums", _shift(row, "sums", begin // longest)))
        row.write("out", total.get(), _shift(row, "y", i))

    def term(entry: Lanes) -> tuple[Lanes, Lanes]:
        x = row.read("x", _shift(row, "x", _item(row, "minor", entry), is_vector))
        return x, _item(row, "values", entry)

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

    with counting(row.read("first"), row.read("stop")) as i:
        start, end = _item(row, "major", i), _item(row, "ends", i)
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
