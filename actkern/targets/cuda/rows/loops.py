"""Which of the loops round a row are spread over the teams, and which one team goes through."""

from collections import defaultdict
from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from ..grid import Geometry


class Loop(NamedTuple):
    number: int  # in the walk; of the innermost, if several have been joined
    extent: int


class Loops(NamedTuple):
    """Each group begins with its innermost. Without sums, every loop is apart."""

    apart: list[Loop]  # every sum varies along these
    cut: list[Loop]  # neighbouring teams take neighbouring rows, and each has its own sums
    rest: list[Loop]  # a team goes through all of these, outside those that are cut

    @classmethod
    def of(cls, geometry: Geometry) -> "Loops":
        sums = geometry.strides[geometry.first_sum :]
        groups: dict[tuple[bool, ...], list[Loop]] = defaultdict(list)  # by the sums that vary
        for loop in _joined(geometry):
            groups[tuple(strides[loop.number] != 0 for strides in sums)].append(loop)
        apart = groups.pop((True,) * len(sums), [])
        cut, *others = sorted(groups.values(), key=rows_in, reverse=True) or [[]]
        return cls(apart, cut, [loop for group in others for loop in group])

    @property
    def numbers(self) -> list[int]:
        return [loop.number for group in self for loop in group]

    @property
    def extents(self) -> list[int]:
        """As `Thread.indices` takes them, for each group in turn."""
        return [loop.extent for group in self for loop in group[:-1]]


def rows_in(loops: Sequence[Loop]) -> int:
    return prod(loop.extent for loop in loops)


def _joined(geometry: Geometry) -> list[Loop]:
    loops: list[Loop] = []
    for number in geometry.outer_loops():
        extent = geometry.extents[number]
        if loops and all(
            s[number] == s[loops[-1].number] * loops[-1].extent for s in geometry.strides
        ):
            loops[-1] = Loop(loops[-1].number, loops[-1].extent * extent)
        else:
            loops.append(Loop(number, extent))
    return loops
