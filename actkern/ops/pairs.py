"""The ops on pairs of elements along an axis: rotary embeddings, and gated units of one array."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ..annotations import Approximate, Array, DType, Half, Operand, Target, Unit
from ..calls import checks, plans, rows
from ..calls.pairs import Pairing
from ..calls.plans import Settings
from ..calls.steps import Steps
from ..containers.pairs import by_whole_pairs
from ..declarations import routine
from ..definition import Definition
from ..dispatch import Op, Passes
from ..kernels import DEFINITIONS, rotation
from ..targets.job import Plan, Values
from ..targets.walk import EXACT_UP_TO

UNITS = ("swiglu", "geglu", "glu")
_pair_op = partial(routine, containers=by_whole_pairs)


def _rotary_passes(op: Op, values: Values, settings: Settings, wanted: tuple[int, ...]) -> Passes:
    if wanted != (0,):
        raise TypeError("rotary has no gradient for cos or sin; detach them")
    return Passes(op, tuple(range(1, len(values))), rotary_bwd.runner(settings))


@_pair_op(paired=("x", "out"), passes=_rotary_passes)
def rotary(
    x: Operand,
    cos: Operand,
    sin: Operand,
    *,
    interleaved: bool = False,
    out: Array | None = None,
    dtype: DType = None,
    target: Target = None,
) -> Plan:
    """Turns each pair ``(a, b)`` along the last axis to ``(a*cos - b*sin, b*cos + a*sin)``.

    Of n elements, i goes with i + n/2, or with `interleaved` 2i with 2i + 1. `cos` and `sin` have
    n/2 elements along that axis, and broadcast along the others.

    >>> rotary([1.0, 2, 3, 4], [0, 1], [1, 0])
    array([-3.,  2.,  1.,  4.])
    """
    values = x, cos, sin, out
    return _plan_rotary("rotary", "x", rotation.turned, values, interleaved, dtype, target)


@_pair_op(paired=("dy", "out"))
def rotary_bwd(
    dy: Operand,
    cos: Operand,
    sin: Operand,
    *,
    interleaved: bool = False,
    out: Array | None = None,
    dtype: DType = None,
    target: Target = None,
) -> Plan:
    """The gradient of `rotary` for x, which is `dy` turned back."""
    values = dy, cos, sin, out
    return _plan_rotary(
        "rotary_bwd", "dy", rotation.turned_back, values, interleaved, dtype, target
    )


def _plan_rotary(
    op: str, name: str, formula: Any, values: Values, interleaved: Any, dtype: Any, target: Target
) -> Plan:
    x_slot, cos_slot, sin_slot, out_slot = range(4)
    x, cos, sin, out = values
    dtype = rows.float_type(op, {name: x}, dtype)
    if not isinstance(interleaved, bool | np.bool_):
        raise TypeError(f"{op}: interleaved must be True or False, not {interleaved!r}")
    for label, array in {name: x, "cos": cos, "sin": sin}.items():
        checks.check_real(op, label, array)
        if not checks.shape_of(array):
            raise ValueError(f"{op}: {label} is a scalar; it needs an axis for the pairs")
    steps, pairing = Steps(values), Pairing(op, -1, bool(interleaved))
    halves = pairing.halves(steps, name, x_slot, cos=cos_slot, sin=sin_slot)
    shapes = {f"half of {name}": steps.values[halves[0]], "cos": cos, "sin": sin}
    shape = (*checks.common_shape(op, shapes)[:-1], x.shape[-1])
    if out is not None:
        checks.check_output(op, out, shape, dtype, may_be_wider=False)
    elif shape == x.shape:
        out_slot = steps.empty_like(x_slot, dtype)
    else:
        out_slot = steps.empty_spanning([x_slot, cos_slot, sin_slot], dtype)
    inputs, outputs = [*halves, cos_slot, sin_slot], pairing.halves(steps, "out", out_slot)
    pairing.launch(steps, formula.definition, inputs, outputs, dtype=dtype, target=target)
    return steps.giving(out_slot)


def _gated_passes(op: Op, values: Values, settings: Settings, wanted: tuple[int, ...]) -> Passes:
    return Passes(op, tuple(range(len(values))), gated_bwd.runner(settings))


@_pair_op(paired=("x",), passes=_gated_passes)
def gated(
    x: Operand,
    unit: Unit = "swiglu",
    *,
    axis: int = -1,
    gate: Half = "first",
    approximate: Approximate = "none",
    out: Array | None = None,
    dtype: DType = None,
    target: Target = None,
) -> Plan:
    """The gated `unit` of the two halves of x along `axis`. `gate` says which half is the gate.

    >>> gated([0.0, 3.0], "glu")
    array([1.5])
    """
    definition = _unit("gated", unit, gate, approximate)
    dtype, pairing = rows.float_type("gated", {"x": x}, dtype), _pairing("gated", x, axis)
    planner = partial(_plan_gated, definition, pairing, gate, dtype, target)
    return plans.by_shape(planner) if _has_short_halves(x, pairing) else planner((x, out))


@_pair_op(paired=("x", "out"))
def gated_bwd(
    dy: Operand,
    x: Operand,
    unit: Unit = "swiglu",
    *,
    axis: int = -1,
    gate: Half = "first",
    approximate: Approximate = "none",
    out: Array | None = None,
    dtype: DType = None,
    target: Target = None,
) -> Plan:
    """The gradient of `gated` for x, with both halves in one array."""
    definition = _unit("gated_bwd", unit, gate, approximate).gradient
    dtype = rows.float_type("gated_bwd", {"dy": dy, "x": x}, dtype)
    pairing = _pairing("gated_bwd", x, axis)
    planner = partial(_plan_gated_bwd, definition, pairing, gate, dtype, target)
    return plans.by_shape(planner) if _has_short_halves(x, pairing) else planner((dy, x, out))


def _unit(op: str, unit: Any, gate: Any, approximate: Any) -> Definition:
    checks.check_choice(op, "unit", unit, UNITS)
    checks.check_choice(op, "gate", gate, ("first", "second"))
    if approximate not in ("none", False) and unit != "geglu":
        raise ValueError(f"{op}: approximate={approximate!r} is only for unit='geglu'")
    return DEFINITIONS[unit].form(approximate)


def _has_short_halves(x: Any, pairing: Pairing) -> bool:
    """The CPU compiles in the length of a short half, which a fingerprint may not hold."""
    return type(x) is np.ndarray and EXACT_UP_TO < x.shape[pairing.axis] < 4 * EXACT_UP_TO


def _pairing(op: str, x: Any, axis: Any) -> Pairing:
    if not checks.shape_of(x):
        raise ValueError(f"{op}: x is a scalar; it needs an axis to be halved")
    (axis,) = rows.row_axes(op, checks.as_integer(op, "axis", axis), x.ndim)
    return Pairing(op, axis)


def _gate_first(halves: list[int], gate: str) -> list[int]:
    return halves if gate == "first" else halves[::-1]


def _halved(shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    return tuple(n // 2 if i == axis else n for i, n in enumerate(shape, -len(shape)))


def _plan_gated(
    definition: Definition, pairing: Pairing, gate: str, dtype: Any, target: Target, values: Values
) -> Plan:
    x_slot, out_slot = range(2)
    x, out = values
    steps, outputs = Steps(values), {}
    if out is not None:
        checks.check_output("gated", out, _halved(x.shape, pairing.axis), dtype, may_be_wider=False)
        outputs["out"] = out_slot
    inputs = _gate_first(pairing.halves(steps, "x", x_slot, **outputs), gate)
    (y,) = pairing.launch(
        steps, definition, inputs, [*outputs.values()], dtype=dtype, target=target
    )
    return steps.giving(y)


def _plan_gated_bwd(
    definition: Any, pairing: Pairing, gate: str, dtype: Any, target: Target, values: Values
) -> Plan:
    op = pairing.op
    dy_slot, x_slot, out_slot = range(3)
    dy, x, out = values
    own, wanted = checks.shape_of(dy), _halved(x.shape, pairing.axis)
    if not checks.broadcasts_to(own, wanted):
        raise ValueError(f"{op}: dy has shape {own}, but the forward result has shape {wanted}")
    spans_axis = len(own) >= -pairing.axis and own[pairing.axis] != 1
    steps = Steps(values)
    halves = pairing.halves(steps, "x", x_slot, **({"dy": dy_slot} if spans_axis else {}))
    if out is None:
        out_slot = steps.empty_like(x_slot, dtype)
    else:
        checks.check_output(op, out, x.shape, dtype, may_be_wider=False)
    inputs = [dy_slot, *_gate_first(halves, gate)]
    outputs = _gate_first(pairing.halves(steps, "out", out_slot), gate)
    pairing.launch(steps, definition, inputs, outputs, dtype=dtype, target=target)
    return steps.giving(out_slot)
