"""The target that calls use when they name none."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, Literal

TARGETS = ("cpu", "cuda")
default_target: ContextVar[str | None] = ContextVar("actkern_target", default=None)


def check_target(caller: str, name: Any) -> None:
    if not isinstance(name, str) or name not in TARGETS:
        raise ValueError(f"{caller}: target={name!r} is not one of 'cpu', 'cuda'")


def require(caller: str, name: str | None) -> None:
    """For work that needs no kernel. Even there, a missing GPU is never passed over in silence."""
    if name == "cuda":
        from .cuda.runtime import require_gpu

        require_gpu(caller)


def chosen(caller: str, name: Any) -> Any:
    """For a function that is not an op."""
    if (name := default_target.get() if name is None else name) is not None:
        check_target(caller, name)
    require(caller, name)
    return name


def target(name: Literal["cpu", "cuda"]) -> AbstractContextManager[None]:
    """Compute on `name` within a ``with`` block, in this thread or task. Results stay put."""
    check_target("target", name)
    return _as_default(name)


@contextmanager
def _as_default(name: str) -> Iterator[None]:
    token = default_target.set(name)
    try:
        yield
    finally:
        default_target.reset(token)
