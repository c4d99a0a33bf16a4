"""Fast, accurate activation functions and their gradients for NumPy."""

from . import ops as ops
from . import sparse
from .dispatch import REGISTRY, supports
from .fusion import bwd, fuse, value_and_grad
from .targets.choice import target
from .targets.cpu.threads import get_num_threads, set_num_threads

__version__ = "0.2.0"
__all__ = ["bwd", "fuse", "sparse", "supports", "target", "value_and_grad"]
__all__ += ["get_num_threads", "set_num_threads"]

# Editors and mypy find these in the stub beside this file.
globals().update(REGISTRY)
__all__ += REGISTRY
