"""An op for each definition in `kernels`."""

from ..declarations import elementwise_op
from ..dispatch import register
from ..kernels import DEFINITIONS

# The activations and their gradients: no alias, and nothing that takes two inputs forward.
OPS = {}
for _definition in DEFINITIONS.values():
    _op = register(elementwise_op(_definition))
    if _definition.has_one_input and not _definition.is_alias:
        OPS[_definition.name] = _op
