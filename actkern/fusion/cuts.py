"""Cuts a long loop at the same place in each round, so that its segments repeat."""

from collections.abc import Hashable

from .tape import LONGEST

CUT_AFTER = 400  # operations
MOST_ARRAYS = 32  # that pending work keeps alive, besides the arguments


class Cuts:
    def __init__(self, arguments: int) -> None:
        self.arrays: set[int] = set()  # the slots that have been read since the last cut
        self._arguments, self._operations = arguments, 0
        self._sites: set[Hashable] = set()
        self._chosen: Hashable = None

    def is_due(self, site: Hashable) -> bool:
        """Tells if pending work is to be done before the operation at this place in the code."""
        self._operations += 1
        arrays = len(self.arrays) - self._arguments
        if self._operations < CUT_AFTER and arrays <= MOST_ARRAYS:
            self._sites.add(site)
            return False
        is_overdue = self._operations >= LONGEST or arrays > 2 * MOST_ARRAYS
        if is_overdue or (self._chosen is None and site in self._sites):
            self._chosen = site
        if site != self._chosen:
            return False
        self._operations, self.arrays = 0, set()
        return True
