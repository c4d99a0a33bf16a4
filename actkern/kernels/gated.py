"""Gated linear units: an activation of one input times the other, in one pass."""

from ..lanes import Lanes, full_like, scalar, where
from .declaring import Activation, activation, activation_with
from .gelu import gelu_erf, gelu_erf_bwd, gelu_tanh, gelu_tanh_bwd
from .math.reduction import LIFT
from .self_gated import swish, swish_bwd
from .sigmoids import logistic, logistic_bwd


@scalar
def _halved_if_huge(dy: Lanes, gate: Lanes) -> tuple[Lanes, Lanes]:
    """And the factor that undoes that. A slope can exceed 1, though `up` be small."""
    is_huge = (abs(dy) > LIFT) & (gate > 0)
    return where(is_huge, 0.5 * dy, dy), where(is_huge, 2, 1)


@activation
def glu(gate: Lanes, up: Lanes) -> Lanes:
    """Gated linear unit: ``logistic(gate) * up``.

    >>> glu([0.0], [3.0])
    array([1.5])
    """
    return logistic(gate) * up


@glu.gradient
def glu_bwd(dy: Lanes, gate: Lanes, up: Lanes) -> tuple[Lanes, Lanes]:
    """The gradients of `glu` for `gate` and for `up`.

    >>> glu_bwd(1.0, [0.0], [3.0])
    (array([0.75]), array([0.5]))
    """
    return logistic_bwd(dy, gate) * up, glu(gate, dy)


@activation
def swiglu(gate: Lanes, up: Lanes) -> Lanes:
    """Swish-gated linear unit: ``swish(gate) * up``."""
    return swish(gate, full_like(gate, 1)) * up


@swiglu.gradient
def swiglu_bwd(dy: Lanes, gate: Lanes, up: Lanes) -> tuple[Lanes, Lanes]:
    """The gradients of `swiglu` for `gate` and for `up`."""
    part, factor = _halved_if_huge(dy, gate)
    return swish_bwd(part, gate, full_like(gate, 1)) * up * factor, swiglu(gate, dy)


@Activation
def _geglu_tanh(gate: Lanes, up: Lanes) -> Lanes:
    return gelu_tanh(gate) * up


@_geglu_tanh.gradient
def _geglu_tanh_bwd(dy: Lanes, gate: Lanes, up: Lanes) -> tuple[Lanes, Lanes]:
    part, factor = _halved_if_huge(dy, gate)
    return gelu_tanh_bwd(part, gate) * up * factor, _geglu_tanh(gate, dy)


@activation_with(approximation=_geglu_tanh)
def geglu(gate: Lanes, up: Lanes) -> Lanes:
    """GELU-gated linear unit: ``gelu(gate, approximate=approximate) * up``."""
    return gelu_erf(gate) * up


@geglu.gradient
def geglu_bwd(dy: Lanes, gate: Lanes, up: Lanes) -> tuple[Lanes, Lanes]:
    """The gradients of `geglu` for `gate` and for `up`."""
    part, factor = _halved_if_huge(dy, gate)
    return gelu_erf_bwd(part, gate) * up * factor, geglu(gate, dy)
