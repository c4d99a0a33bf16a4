"""Each op's `ufunc` under the op's name, which is where pickle looks for it."""

import numpy as np

from .dispatch import REGISTRY, Op


def __getattr__(name: str) -> np.ufunc:
    if isinstance(op := REGISTRY.get(name), Op):
        return op.ufunc
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
