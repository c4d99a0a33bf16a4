"""The activations by name, with oneDNN's conventions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from inspect import Parameter
from operator import itemgetter
from typing import Any

from ..annotations import Array, Operand, Target
from ..calls import elementwise
from ..containers.bound import Arguments, Options
from ..declarations import elementwise_op, routine
from ..definition import Argument, Default, Role
from ..dispatch import Op
from ..lanes import Lanes
from ..lanes.row import Program
from ..targets.job import Plan
from .activations import OPS, through_graph

# oneDNN's list is closed: an op that is added to the registry does not join it.
ACTIVATIONS = (
    *("abs", "clip", "clip_v2", "elu", "exp", "gelu_erf", "gelu_tanh", "hardsigmoid", "hardswish"),
    *("linear", "log", "logistic", "mish", "pow", "relu", "round", "soft_relu", "sqrt", "square"),
    *("swish", "tanh"),
)
# Which of oneDNN's two slots carries each parameter.
SLOTS = {"alpha": "alpha", "low": "alpha", "beta": "beta", "high": "beta", "exponent": "beta"}


def _expanded(op: Op, arguments: Arguments, options: Options) -> tuple[Op, Arguments, Options]:
    inner, pick = _chosen(op.__name__, options["alg"], arguments)
    return inner, pick(arguments), {key: options[key] for key in options if key != "alg"}


def _forwarded(op: Op, arguments: Arguments, out: Any, options: Options) -> Any:
    inner, arguments, options = _expanded(op, arguments, options)
    return inner.apply(arguments, out, options)


@routine(containers=_forwarded, sparse=_forwarded, expands=_expanded, passes=through_graph)
def eltwise(
    alg: str,
    x: Operand,
    alpha: Operand | None = None,
    beta: Operand | None = None,
    scale: Operand = 1,
    *,
    out: Array | None = None,
    target: Target = None,
) -> Plan:
    """`scale` times the activation named `alg`.

    For the clips `alpha` and `beta` are the bounds, and for ``"pow"`` `beta` is the exponent.
    int8 and uint8 keep their type: computed in float32, rounded to even and saturated.

    >>> eltwise("relu", np.int8([-100, 3, 100]), scale=1.5)
    array([  0,   4, 127], dtype=int8)
    """
    return _plan("eltwise", alg, (x, alpha, beta, scale), out, target)


@routine(containers=_forwarded, sparse=_forwarded, expands=_expanded)
def eltwise_bwd(
    alg: str,
    dy: Operand,
    x_or_y: Operand,
    alpha: Operand | None = None,
    beta: Operand | None = None,
    *,
    out: Array | None = None,
    target: Target = None,
) -> Plan:
    """`dy` times the slope of `alg`. A name that ends in ``_dst`` takes the forward output.

    >>> eltwise_bwd("tanh_dst", 2.0, [0.5])
    array([1.5])
    """
    return _plan("eltwise_bwd", alg, (dy, x_or_y, alpha, beta), out, target)


@cache
def algorithms(backward: bool) -> dict[str, str]:
    """oneDNN's name for each algorithm, and the op that it means in this direction."""
    table = {name: f"{name}_bwd" if backward else name for name in ACTIVATIONS}
    for name in ACTIVATIONS:
        if f"{name}_bwd_use_dst" in OPS:
            table[f"{name}_dst"] = f"{name}_bwd_use_dst" if backward else name
    return {alg: name for alg, name in sorted(table.items()) if name in OPS}


def _plan(caller: str, alg: str, arguments: Arguments, out: Any, target: Target) -> Plan:
    op, pick = _chosen(caller, alg, arguments)
    plan = elementwise.plan(op.definition, (*pick(arguments), True, out), target=target)
    return lambda values: plan((*pick(values), True, values[-1]))


def _chosen(caller: str, alg: str, arguments: Arguments) -> tuple[Op, Callable[[Arguments], Any]]:
    """The op that `alg` means, and what takes its arguments from the caller's."""
    is_backward = caller == "eltwise_bwd"
    if not isinstance(alg, str) or alg not in algorithms(is_backward):
        raise ValueError(
            f"{caller}: alg={alg!r} is not one of {', '.join(algorithms(is_backward))}"
        )
    plain, operands = OPS[algorithms(is_backward)[alg]], 2 if is_backward else 1
    places, defaults = [*range(operands)], []
    for name, default in plain.definition.parameters.items():
        place = operands + ("alpha", "beta").index(SLOTS[name])
        if arguments[place] is None and default is Parameter.empty:
            raise ValueError(f"{caller}: {plain.__name__} needs {SLOTS[name]}, its {name}")
        if arguments[place] is None:
            defaults.append(default)
            place = -len(defaults)
        places.append(place)
    op = plain if is_backward else _with_scale(plain.__name__)
    if not is_backward:
        defaults.append(op.definition.parameters["scale"])  # which leaves integers as they are
        is_one = type(arguments[3]) in (int, float) and arguments[3] == 1
        places.append(-len(defaults) if is_one else 3)
    pick = itemgetter(*places)
    return op, lambda values: pick((*values, *defaults[::-1]))


def _times_last(*arguments: Lanes, formula: Any) -> Lanes:
    return formula(*arguments[:-1]) * arguments[-1]


def _for_scale(dy: Lanes, *arguments: Lanes, formula: Any) -> Lanes:
    return dy * formula(*arguments[:-1])


@cache
def _with_scale(name: str) -> Op:
    from .. import fusion

    plain, scale = OPS[name].definition, Argument("scale", Role.PARAMETER, Default(1), True)
    formula, arguments = Program(_times_last, formula=plain.formula), (*plain.arguments, scale)
    slopes = {key: Program(_times_last, formula=f) for key, f in plain.parameter_gradients.items()}
    slopes["scale"] = Program(_for_scale, formula=plain.formula)
    backward = plain.gradient and replace(
        plain.gradient, formula=Program(_times_last, formula=plain.gradient.formula)
    )
    definition = replace(plain, formula=formula, arguments=arguments, saturates_bytes=True)
    definition.gradient, definition.parameter_gradients = backward, slopes
    op = elementwise_op(definition, through_graph)
    return op.pickled_as(fusion.from_data, fusion.to_data(op))
