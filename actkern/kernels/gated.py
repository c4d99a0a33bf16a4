"""Gated linear units: an activation of one input times the other, in one pass."""

from typing import Unpack

from ..annotations import Approximate, Array, Operand, Options
from ..dispatch import op
from ..lanes import Lanes, full_like, scalar
from .gelu import _gelu_erf, _gelu_erf_bwd, _gelu_tanh, _gelu_tanh_bwd
from .self_gated import _swish, _swish_bwd
from .sigmoids import _logistic, _logistic_bwd

Pair = tuple[Array, Array]


@scalar
def _glu(gate: Lanes, up: Lanes) -> Lanes:
    return _logistic(gate) * up


@scalar
def _glu_bwd(dy: Lanes, gate: Lanes, up: Lanes) -> tuple[Lanes, Lanes]:
    return _logistic_bwd(dy, gate) * up, dy * _logistic(gate)


@scalar
def _swiglu(gate: Lanes, up: Lanes) -> Lanes:
    return _swish(gate, full_like(gate, 1)) * up


@scalar
def _swiglu_bwd(dy: Lanes, gate: Lanes, up: Lanes) -> tuple[Lanes, Lanes]:
    return _swish_bwd(dy, gate, full_like(gate, 1)) * up, _swiglu(gate, dy)


@scalar
def _geglu(gate: Lanes, up: Lanes) -> Lanes:
    return _gelu_erf(gate) * up


@scalar
def _geglu_bwd(dy: Lanes, gate: Lanes, up: Lanes) -> tuple[Lanes, Lanes]:
    return _gelu_erf_bwd(dy, gate) * up, _geglu(gate, dy)


@scalar
def _geglu_tanh(gate: Lanes, up: Lanes) -> Lanes:
    return _gelu_tanh(gate) * up


@scalar
def _geglu_tanh_bwd(dy: Lanes, gate: Lanes, up: Lanes) -> tuple[Lanes, Lanes]:
    return _gelu_tanh_bwd(dy, gate) * up, _geglu_tanh(gate, dy)


@op(_glu)
def glu(gate: Operand, up: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array:
    """Gated linear unit: ``logistic(gate) * up``.

    >>> glu([0.0], [3.0])
    array([1.5])
    """
    return glu.apply((gate, up), out, options)


@op(_glu_bwd, outputs=2)
def glu_bwd(
    dy: Operand, gate: Operand, up: Operand, out: Pair | None = None, **options: Unpack[Options]
) -> Pair:
    """The gradients of `glu` for `gate` and for `up`.

    >>> glu_bwd(1.0, [0.0], [3.0])
    (array([0.75]), array([0.5]))
    """
    return glu_bwd.apply((dy, gate, up), out, options)


@op(_swiglu)
def swiglu(
    gate: Operand, up: Operand, out: Array | None = None, **options: Unpack[Options]
) -> Array:
    """Swish-gated linear unit: ``swish(gate) * up``."""
    return swiglu.apply((gate, up), out, options)


@op(_swiglu_bwd, outputs=2)
def swiglu_bwd(
    dy: Operand, gate: Operand, up: Operand, out: Pair | None = None, **options: Unpack[Options]
) -> Pair:
    """The gradients of `swiglu` for `gate` and for `up`."""
    return swiglu_bwd.apply((dy, gate, up), out, options)


@op(_geglu, approximation=_geglu_tanh)
def geglu(
    gate: Operand,
    up: Operand,
    out: Array | None = None,
    *,
    approximate: Approximate = "none",
    **options: Unpack[Options],
) -> Array:
    """GELU-gated linear unit: ``gelu(gate, approximate=approximate) * up``."""
    return geglu.form(approximate).apply((gate, up), out, options)


@op(_geglu_bwd, outputs=2, approximation=_geglu_tanh_bwd)
def geglu_bwd(
    dy: Operand,
    gate: Operand,
    up: Operand,
    out: Pair | None = None,
    *,
    approximate: Approximate = "none",
    **options: Unpack[Options],
) -> Pair:
    """The gradients of `geglu` for `gate` and for `up`."""
    return geglu_bwd.form(approximate).apply((dy, gate, up), out, options)
