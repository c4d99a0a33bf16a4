"""Declares an op that works along whole rows."""

from collections.abc import Callable
from typing import Any

from ..declarations import routine
from ..dispatch import Op


def _refuse_sparse(op: Op, *_: Any) -> None:
    raise TypeError(
        f"{op.__name__}: it takes dense arrays; for a softmax over each row's stored values, "
        "see actkern.sparse.softmax"
    )


def row_op(result: str = "Array", in_njit: bool = True, **rules: Any) -> Callable[..., Op]:
    return routine(result, in_njit, sparse=_refuse_sparse, takes_sparse=False, **rules)
