"""An op for each definition in `kernels`."""

from functools import cache

from ..calls.plans import Settings
from ..declarations import elementwise_op
from ..definition import Default, Definition
from ..dispatch import Op, Passes, register
from ..kernels import DEFINITIONS
from ..targets.job import Values


def through_graph(op: Op, values: Values, settings: Settings, wanted: tuple[int, ...]) -> Passes:
    """Differentiates the call as a formula. Only then is `fusion` imported."""
    from .. import fusion

    return fusion.through_graph(op, values, settings, wanted)


def _passes(op: Op, values: Values, settings: Settings, wanted: tuple[int, ...]) -> Passes:
    """Autograd calls the gradient op, which takes dy and then the same values and settings."""
    definition, (*arguments, mask, _) = op.definition, values
    if mask is not True or wanted != tuple(range(len(definition.operands))):
        return through_graph(op, values, settings, wanted)
    saved = [*range(len(values))]
    if _has_slope_of_result(definition, arguments):
        saved[0] = len(values)
    return Passes(op, tuple(saved), _gradient_op(definition.gradient).runner(settings))


@cache
def _gradient_op(gradient: Definition) -> Op:
    """It is not the registry's, where `prelu_bwd` would give the slope's gradient too."""
    return elementwise_op(gradient)


def _has_slope_of_result(definition: Definition, arguments: list) -> bool:
    """If so x need not be saved, and the next layer mostly saves the result anyway."""
    pairs = zip(definition.arguments, arguments, strict=True)
    slopes = [value for argument, value in pairs if not (argument.is_operand or argument.is_bound)]
    is_exact = definition.chooses and definition.has_gradient_from_output
    # A negative slope would hide the branch, and a plan knows only a default's value.
    return is_exact and all(type(slope) is Default for slope in slopes)


# The activations and their gradients: no alias, and nothing that takes two inputs forward.
OPS = {}
for _definition in DEFINITIONS.values():
    _op = register(elementwise_op(_definition, _passes if _definition.gradient else None))
    if _definition.has_one_input and not _definition.is_alias:
        OPS[_definition.name] = _op
