"""The `where` that any program along rows may be given."""

from ..lanes import Lanes, where
from ..lanes.row import Row


def only(row: Row, term: Lanes, absent: float = 0) -> Lanes:
    """Gives the term within the row's `where`, if it has one, and `absent` outside it."""
    return where(row.read("where") != 0, term, absent) if row.has("where") else term
