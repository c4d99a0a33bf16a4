"""A row program on a GPU. A team of threads takes each row, or each segment of a long one.

`division` is the table of how, and `launches` applies it to a call. The other modules emit code:
`frame` finds a thread's rows, `team` runs the program's passes, and `sums` finishes what several
teams add to.
"""

from .launches import grids_for

__all__ = ["grids_for"]
