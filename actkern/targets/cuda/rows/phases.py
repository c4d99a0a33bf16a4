"""A row that is split between blocks. Its kernel is launched once for each reduction.

That phase leaves each segment's results for the later ones. A last phase does the passes that only
write.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ....lanes import Lanes, Mask
from ....lanes.control import counting, when
from ....lanes.row import Merge
from ....lanes.values import INDEX
from ..thread import load, store
from .pool import Summary

LAST = -1
RESULT_BYTES = 8


@dataclass
class Phases:
    current: Lanes
    results: Lanes  # the address of this row's, in the first slot
    slot_bytes: Lanes  # a slot has one result for each segment of each row
    segment: Lanes
    segments: Lanes
    lane: Lanes
    threads: Lanes | int
    is_real: Mask
    count: int = 0  # so far, as the program is emitted
    slots: int = 0

    @property
    def is_last(self) -> Mask:
        return self.current == LAST

    def join(self, segment: Lanes, segments: Lanes) -> None:
        """Takes neighbouring rows of one segment each for the segments of one row."""
        self.results -= segment * RESULT_BYTES
        self.segment, self.segments = segment, segments

    def of_whole_row(
        self,
        of_segment: Callable[[], list[Lanes]],
        merge: Merge,
        neutral: Callable[[Sequence[Lanes]], list[Lanes]],
        pooled: Callable[[Sequence[Lanes]], list[Lanes]],
    ) -> list[Lanes]:
        """Gives the summary of all the segments, or a neutral one until their phase is over."""
        phase, self.count = self.count, self.count + 1
        with when(self.current == phase):
            values = of_segment()
            slots = range(self.slots, self.slots + len(values))
            with when(self.is_real & (self.lane == 0)):
                for slot, value in zip(slots, values, strict=True):
                    store(self._address(slot, self.segment), value)
        self.slots += len(values)
        total = Summary(neutral(values))
        with when(self.is_last | (self.current > phase)):
            with counting(self.lane.astype(INDEX), self.segments, self.threads) as segment:
                found = [
                    load(self._address(slot, segment), value.dtype)
                    for slot, value in zip(slots, values, strict=True)
                ]
                total.set(merge(total.get(), found))
            total.set(pooled(total.get()))
        return total.get()

    def _address(self, slot: int, segment: Lanes) -> Lanes:
        return self.results + self.slot_bytes * slot + segment * RESULT_BYTES
