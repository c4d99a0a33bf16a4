"""Declares an op that works along whole rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ..containers.rows.call import Form, Named
from ..containers.rows.routing import by_whole_rows
from ..declarations import routine
from ..dispatch import Op


def _refuse_sparse(op: Op, *_: Any) -> None:
    raise TypeError(
        f"{op.__name__}: it takes dense arrays; for a softmax over each row's stored values, "
        "see actkern.sparse.softmax"
    )


def row_op(
    form_of: Callable[[Named], Form], result: str = "Array", in_njit: bool = True
) -> Callable[..., Op]:
    """`form_of` takes a call's arguments and options."""
    containers = partial(by_whole_rows, form_of)
    return routine(
        result, in_njit, containers=containers, sparse=_refuse_sparse, takes_sparse=False
    )
