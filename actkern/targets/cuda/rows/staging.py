"""Short rows of an odd length pass through shared memory.

The rows of one block lie end to end, so the block moves them all as aligned vectors. Its teams then
work on that copy, where a narrow access costs little.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from llvmlite import ir

from ....lanes import Lanes
from ....lanes.control import WORD
from ..thread import SHARED, VECTOR_BYTES, Array, Thread
from .division import USUAL_BLOCK, divided_up
from .share import Bounds, Place, Share


class Stage:
    """The shared memory for one array, with room for so many elements `per_thread`.

    `array` is at the first of the block's rows, which have `count` elements in all.
    """

    def __init__(self, thread: Thread, array: Array, count: Lanes, per_thread: int) -> None:
        builder, width = thread.builder, VECTOR_BYTES // array.stored.itemsize
        steps = divided_up(per_thread, width)
        kind = ir.ArrayType(ir.IntType(8), steps * USUAL_BLOCK * VECTOR_BYTES)
        memory = ir.GlobalVariable(
            builder.module, kind, builder.module.get_unique_name("stage"), SHARED
        )
        memory.linkage, memory.initializer = "internal", kind(ir.Undefined)
        memory.align = VECTOR_BYTES
        address = Lanes.of(builder, builder.ptrtoint(memory, WORD))
        self.array, self.copy = array, replace(array, address=address, space=SHARED)
        first = Place(thread.rank.astype(count.dtype) * width)
        bounds = Bounds(count.like(0), count, is_torn=True)
        places = (first.after(step * USUAL_BLOCK * width) for step in range(steps))
        self.shares = [Share([place], width, bounds) for place in places]


@contextmanager
def staged(thread: Thread, inputs: Sequence[Stage], outputs: Sequence[Stage]) -> Iterator[None]:
    """Every thread of the block must come here. The two barriers are enough in a loop too."""
    for stage in inputs:
        for share in stage.shares:
            share.hold(stage.array)
    for stage in inputs:
        for share in stage.shares:
            share.places[0].within(stage.copy).store(0, share.load(stage.array))
    thread.wait_for_block()
    yield
    thread.wait_for_block()
    for stage in outputs:
        for share in stage.shares:
            with share.guard():
                share.store(stage.array, share.load(stage.copy))
