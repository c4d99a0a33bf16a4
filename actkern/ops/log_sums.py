"""logsumexp, with its gradient."""

from __future__ import annotations

from ..annotations import Axis
from ..calls.row_definition import PER_ROW, Span, Upstream, Where, Whole
from ..calls.row_planning import Rows
from ..kernels import logsumexp as programs
from ..lanes.row import Program
from .row_op import gradient_of, row_op

LOG_SUM = {"peak": Span.PER_ROW, "rest": Span.PER_ROW, "weights": Span.WHOLE}


@row_op(PER_ROW, saves=LOG_SUM, is_associative=True)
def logsumexp(
    rows: Rows, x: Whole, axis: Axis = None, *, where: Where = True, keepdims: bool = False
) -> Program:
    """``log(sum(e**x))`` along `axis`, over the elements in `where`. It is -inf for none.

    >>> logsumexp([1000.0, 1000.0]).round(3)
    np.float64(1000.693)
    """
    return Program(programs.logsumexp)


@gradient_of(logsumexp, "x")
def logsumexp_bwd(
    rows: Rows,
    dy: Upstream,
    x: Whole,
    axis: Axis = None,
    *,
    where: Where = True,
    keepdims: bool = False,
) -> Program:
    """The gradient of `logsumexp`: `dy` times the softmax of x."""
    return Program(programs.logsumexp_bwd)
