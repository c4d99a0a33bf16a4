"""Fast, accurate activation functions and their gradients for NumPy."""

from typing import Any

from . import ops as ops
from . import sparse
from .dispatch import REGISTRY, supports
from .targets.choice import target
from .targets.cpu.threads import get_num_threads, set_num_threads

# isort: split
from . import migrations as migrations  # last, since it adds names to the other modules

__version__ = "0.3.0"
__all__ = ["bwd", "explain", "fuse", "sparse", "supports", "target", "value_and_grad"]
__all__ += ["get_num_threads", "set_num_threads"]

# A pickle names a function by its module, and only these two modules are here to stay.
for _function in (supports, target, get_num_threads, set_num_threads):
    _function.__module__ = __name__
for _name in sparse.__all__:
    getattr(sparse, _name).__module__ = sparse.__name__

# Editors and mypy find these in the stub beside this file.
globals().update(REGISTRY)
__all__ += REGISTRY


def __getattr__(name: str) -> Any:
    """Imports `fusion` only when it is wanted, since it would take a sixth of our import."""
    if name not in ("bwd", "explain", "fuse", "value_and_grad", "from_data"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from . import fusion

    return globals().setdefault(name, getattr(fusion, name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
