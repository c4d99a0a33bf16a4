"""linear_cross_entropy, with its gradient. `blocks` does the work."""

from __future__ import annotations

from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from ..annotations import Array, DType, Operand, Reduction, Target
from ..calls.plans import Settings
from ..containers import protocols
from ..containers.bound import Arguments, Options
from ..declarations import routine
from ..dispatch import Op, Passes
from ..targets.job import Plan, Values
from .blocks import DIFFERENTIABLE, linear_loss

NAME = "linear_cross_entropy"
OPERANDS = ("x", "matrix", "labels", "bias", "weight")
SETTINGS = (
    *("axis", "ignore_index", "label_smoothing", "reduction"),
    *("logits_dtype", "dtype", "target"),
)


def _of_containers(op: Op, arguments: Arguments, out: Any, options: Options) -> Any:
    """The products would lose an array's labels, its mask or its chunks, so it is refused."""
    for name, array in zip(op.rules.arguments, arguments, strict=True):
        if protocols.overrides(array) or np.ma.isMaskedArray(array):
            raise TypeError(
                f"{op.__name__}: {name} is a {type(array).__name__}; pass a plain array, "
                "or call cross_entropy on the product"
            )
    return NotImplemented


def _passes(op: Op, values: Values, settings: Settings, wanted: tuple[int, ...]) -> Passes:
    """The forward pass makes the gradients where it can, which saves making the logits again."""
    names = tuple(OPERANDS[position] for position in wanted)
    for name in names:
        if name not in DIFFERENTIABLE:
            raise TypeError(f"{NAME} has no gradient for {name}")
    first_gradient = len(values) + 1
    saved = (*range(len(OPERANDS)), *range(first_gradient, first_gradient + len(names)))
    backward = partial(_backward, names, op.named_settings(settings))
    return Passes(_foreseeing(names), saved, partial(backward, False), partial(backward, True))


@cache
def _foreseeing(wanted: tuple[str, ...]) -> Op:
    """Makes the op that gives the loss and then those gradients, or empty arrays in their place."""

    def forward(settings: dict[str, Any], values: Values) -> tuple[Any, ...]:
        with linear_loss(NAME, dict(zip(OPERANDS, values, strict=False)), settings) as call:
            if call.can_foresee_gradients:
                return tuple(call.forward(wanted))
            return (*call.forward(), *[call.library.empty((0,), call.dtype) for _ in wanted])

    def plan(values: Values, **settings: Any) -> Plan:
        return partial(forward, settings)

    rules = replace(linear_cross_entropy.rules, dense=plan, results=1 + len(wanted), passes=None)
    return Op(NAME, None, linear_cross_entropy.__signature__, rules)


def _backward(
    wanted: tuple[str, ...], settings: dict[str, Any], may_overwrite: bool, values: Values
) -> tuple[Any, ...]:
    operands = dict(zip(("dy", *OPERANDS), values, strict=False))
    with linear_loss(NAME, operands, settings) as call:
        if not call.can_foresee_gradients:
            return tuple(call.backward(wanted, keeps_types=True))
        foreseen = dict(zip(wanted, values[len(operands) :], strict=True))
        return tuple(call.finished(foreseen, call.arrays["dy"], may_overwrite))


@routine(in_own_library=True, containers=_of_containers, passes=_passes)
def linear_cross_entropy(
    x: Operand,
    matrix: Operand,
    labels: Operand,
    bias: Operand | None = None,
    *,
    weight: Operand | None = None,
    axis: int = -1,
    ignore_index: int = -100,
    label_smoothing: float = 0,
    reduction: Reduction = "mean",
    logits_dtype: DType = None,
    out: Array | None = None,
    dtype: DType = None,
    target: Target = None,
) -> Plan:
    """``cross_entropy(x @ matrix.T + bias, labels)``, without ever holding all the logits.

    With `logits_dtype`, the operands of the product are first rounded to that type.

    >>> linear_cross_entropy([[1.0, 0.0]], [[2, 7], [0, 7], [-1, 7]], [0]).round(6)
    np.float64(0.169846)
    """
    chosen = axis, ignore_index, label_smoothing, reduction, logits_dtype, dtype, target
    settings = dict(zip(SETTINGS, chosen, strict=True))

    def plan(values: Values) -> Any:
        operands = dict(zip((*OPERANDS, "out"), values, strict=True))
        with linear_loss(NAME, operands, settings) as call:
            return call.forward(out=operands["out"])[0]

    return plan


@routine("tuple[Array, Array, Array]", in_own_library=True, containers=_of_containers, results=3)
def linear_cross_entropy_bwd(
    dy: Operand,
    x: Operand,
    matrix: Operand,
    labels: Operand,
    bias: Operand | None = None,
    *,
    weight: Operand | None = None,
    axis: int = -1,
    ignore_index: int = -100,
    label_smoothing: float = 0,
    reduction: Reduction = "mean",
    logits_dtype: DType = None,
    dtype: DType = None,
    target: Target = None,
) -> Plan:
    """The gradients of `linear_cross_entropy` for x, the matrix and the bias."""
    chosen = axis, ignore_index, label_smoothing, reduction, logits_dtype, dtype, target
    settings = dict(zip(SETTINGS, chosen, strict=True))

    def plan(values: Values) -> Any:
        operands = dict(zip(("dy", *OPERANDS), values, strict=False))
        with linear_loss(f"{NAME}_bwd", operands, settings) as call:
            return tuple(call.backward(DIFFERENTIABLE, keeps_types=dtype is None))

    return plan
