"""Cuts a call's loops into pieces for the threads, and calls the kernel for each matrix in them."""

from llvmlite import ir

from ...lanes import Lanes, clamp, minimum, where
from ...lanes.control import Variable, Words, address_named, call, counting, define, leave, when
from . import threads

RUN = "actkern_run"
WORTH_A_THREAD = 40_000  # nanoseconds of work
PIECES_PER_THREAD = 4


class Table:
    """What the threads of one call share: its loops, and its operands' addresses and strides."""

    KERNEL, CUT, STEP = 2, 3, 4

    def __init__(self, words: Words) -> None:
        self.words, self.loops, self.operands = words, words[0], words[1]
        self.extents = Words(words.at(5))

    @classmethod
    def on_stack(cls, loops: Lanes, operands: Lanes) -> "Table":
        words = Words.on_stack((loops + 1) * (operands + 1) + 5)
        words[0], words[1] = loops, operands
        return cls(words)

    def operand(self, number: Lanes) -> Words:
        """Its stride along each loop, and then its address."""
        return Words(self.extents.at((self.loops + 1) * (number + 1)))


def define_run(module: ir.Module, name: str) -> None:
    """``run(table, nanoseconds, granule, is_fixed)``, which gives what the kernel does.

    If `is_fixed`, the first loop says how many pieces there are. Otherwise the threads do.
    """
    threads.define_threads(module)
    _define_piece(module)
    address, work, granule, is_fixed = define(module, name, 4)
    table, builder = Table(Words(address)), address.builder
    wanted = clamp(work // WORTH_A_THREAD, 1, threads.allowed(builder))
    pieces = where(
        is_fixed != 0, table.extents[0], where(wanted > 1, wanted * PIECES_PER_THREAD, 1)
    )
    extent = table.extents[table.words[Table.CUT]]
    table.words[Table.STEP] = _rounded_up(_rounded_up(extent, pieces) // pieces, granule)
    helpers = minimum(wanted, pieces) - 1
    leave(call("share", address_named(builder, "piece"), address, pieces, helpers))


def _rounded_up(count: Lanes, multiple: Lanes) -> Lanes:
    return (count + multiple - 1) // multiple * multiple


def _define_piece(module: ir.Module) -> None:
    """Call the kernel for each matrix in one piece of the cut loop."""
    address, piece = define(module, "piece", 2)
    table = Table(Words(address))
    frame, cut, step = (
        Words.on_stack(table.operands * 3 + 2),
        *(table.words[i] for i in (Table.CUT, Table.STEP)),
    )
    first, rows, row = piece * step, table.loops - 2, table.loops - 1
    share = minimum(step, table.extents[cut] - first)
    with when((piece > 0) & (share <= 0)):
        leave(piece.like(0))

    def extent(loop: Lanes) -> Lanes:
        return where(loop == cut, share, table.extents[loop])

    matrices, status = Variable(piece.like(1)), Variable(piece.like(0))
    with counting(1, rows) as loop:
        matrices.set(matrices.get() * extent(loop))
    frame[0], frame[1] = extent(rows), extent(row)
    with counting(0, matrices.get()) as matrix:
        with counting(0, table.operands) as number:
            entry = table.operand(number)
            frame[number * 3 + 2] = entry[table.loops] + piece * entry[0] + first * entry[cut]
            frame[number * 3 + 3], frame[number * 3 + 4] = entry[rows], entry[row]
        rest = Variable(matrix)
        with counting(1, rows) as depth:
            loop = rows - depth
            index = rest.get() % extent(loop)
            rest.set(rest.get() // extent(loop))
            with counting(0, table.operands) as number:
                frame[number * 3 + 2] += index * table.operand(number)[loop]
        status.set(status.get() | call(table.words[Table.KERNEL], frame.address))
    leave(status.get())
