"""Cuts a long loop at the same place in each round, so that its segments repeat."""

from collections.abc import Callable, Hashable

from .tape import LONGEST
from .values import Value

CUT_AFTER = 400  # operations
MOST_ARRAYS = 32  # that pending work keeps alive, besides the arguments
LOOK_EVERY = 48  # operations


class Cuts:
    def __init__(self, arguments: int, backlog: Callable[[], list[Value]]) -> None:
        """The `backlog` gives the pending work with the real values that it reads."""
        self._arguments, self._backlog = arguments, backlog
        self._count = self._waited = 0
        self._is_full = False
        self._sites: set[Hashable] = set()
        self._chosen: Hashable = None

    def is_due(self, site: Hashable) -> bool:
        """Tells if pending work is to be done before the operation at this place in the code."""
        self._count += 1
        if not self._is_full and self._count % LOOK_EVERY == 0:
            self._is_full = self._is_too_much(self._backlog())
        if not self._is_full:
            self._sites.add(site)
            return False
        self._waited += 1
        if site in self._sites and (self._chosen is None or self._waited > CUT_AFTER // 4):
            self._chosen = site
        if site != self._chosen and self._waited < LONGEST - CUT_AFTER:
            return False
        self._count, self._waited, self._is_full = 0, 0, False
        return True

    def _is_too_much(self, values: list[Value]) -> bool:
        operations = sum(value.is_pending for value in values)
        arrays = sum(value.slot is not None for value in values)
        return operations >= CUT_AFTER or arrays > MOST_ARRAYS + self._arguments
