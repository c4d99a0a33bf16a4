"""tril, triu, where and trace, and the gradients of the last two."""

from .diagonals import trace, trace_bwd
from .select import where, where_bwd
from .triangles import tril, tril_triu, triu

__all__ = ["trace", "trace_bwd", "tril", "tril_triu", "triu", "where", "where_bwd"]
