"""Each op's `ufunc` under the op's name, which is where pickle looks for it."""

import numpy as np

from .dispatch import REGISTRY


def __getattr__(name: str) -> np.ufunc:
    if (op := REGISTRY.get(name)) and op.rules.definition:
        return op.ufunc
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
