"""Small real sizes that stand for a call's symbolic ones, without adding a guard of their own."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

import torch

Group = tuple[int, ...]  # the numbers of sizes that are taken to be equal


class Sizes:
    """Maps each of the distinct `sizes` to 3, 5, 7 and so on, by `groups`. 0 and 1 stay.

    So an even size is twice another, as along an axis of pairs.
    """

    def __init__(self, sizes: Sequence[Any], groups: Sequence[Group]) -> None:
        self._groups = [[sizes[number] for number in group] for group in groups]
        self._small = {
            _name(size): 2 * i + 3 for i, group in enumerate(self._groups) for size in group
        }

    def shrink(self, size: Any) -> int:
        return self._small[_name(size)] if _varies(size) else int(size)

    def restore(self, small: int) -> Any:
        if small < 2:
            return small
        return self._groups[small // 2 - 1][0] if small % 2 else 2 * self.restore(small // 2)

    def require_equal(self) -> None:
        """Tells PyTorch that the sizes within each group are equal."""
        for first, *others in self._groups:
            for other in others:
                torch._check(first == other)


def candidates(every_size: Sequence[Any]) -> Iterator[Sizes]:
    """Yields each way in which the sizes may be equal, from the fewest equalities to the most.

    So the first that an op accepts has just the equalities that the op needs.
    """
    sizes = [*{_name(size): size for size in every_size if _varies(size)}.values()]
    hints = [*map(hint, sizes)]

    def merges(groups: tuple[Group, ...]) -> Iterator[tuple[Group, ...]]:
        for pair in combinations(groups, 2):
            merged = tuple(sorted(pair[0] + pair[1]))
            if len({hints[number] for number in merged} - {None}) <= 1:
                yield tuple(sorted([merged, *(group for group in groups if group not in pair)]))

    level: set[tuple[Group, ...]] = {tuple((number,) for number in range(len(sizes)))}
    while level:
        for groups in sorted(level):
            yield Sizes(sizes, groups)
        level = {coarser for groups in level for coarser in merges(groups)}


def hint(size: Any) -> Any:
    """Gives a number's value in the call that is being traced, or None if it depends on data."""
    return size.node.hint if isinstance(size, torch.SymInt | torch.SymFloat) else size


def fixed(value: Any) -> Any:
    """Gives a number's value, and has PyTorch compile again whenever that changes."""
    if isinstance(value, list | tuple):
        return type(value)(map(fixed, value))
    kind = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}.get(type(value))
    return value if kind is None else kind(value)


def _varies(size: Any) -> bool:
    """Tells whether a size is other than 0 or 1, which change what an op does."""
    return hint(size) is None or hint(size) >= 2


def _name(size: Any) -> str:
    """A symbolic size cannot be hashed, and comparing two would add a guard."""
    return str(size)
