"""tril, triu and the diagonal of a sparse matrix."""

from typing import Any

from ..targets.choice import require
from .entries import canonical, check_out, finish, gather
from .libraries import Entries, take_apart


def triangle(name: str, x: Any, out: Any, k: int, lower: bool, target: Any) -> Any:
    """Duplicates stay as they are: both are kept or neither, so there is no need to sort."""
    check_out(name, out, x)
    reach = max(x.shape, default=0)
    entries = _band(name, x, *((-reach, k) if lower else (k, reach)), target)
    return finish(name, x, entries, entries.values, out)


def diagonal_values(x: Any, offset: int, target: Any) -> Any:
    return canonical("trace", _band("trace", x, offset, offset, target)).values


def _band(name: str, x: Any, low: int, high: int, target: Any) -> Entries:
    require(name, target)
    pattern, values, _ = take_apart(name, x)
    if len(pattern.shape) != 2 or x.ndim != 2:
        raise ValueError(f"{name}: a sparse array must be a matrix, not of shape {tuple(x.shape)}")
    reach = max(pattern.shape)
    band, kept = pattern.band(*(min(max(end, -reach), reach) for end in (low, high)))
    return Entries(band, gather(name, values, (kept,)), is_borrowed=False)
