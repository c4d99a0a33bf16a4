"""PyTorch's modules on actkern's kernels, and `patch`, which puts them into a model.

Importing this also registers actkern's custom ops with PyTorch, as an exported program needs.
"""

from ..graphs import public_op as _public_op  # noqa: F401
from . import functional as functional
from .modules import *  # noqa: F403
from .patching import Report as Report
from .patching import patch as patch
