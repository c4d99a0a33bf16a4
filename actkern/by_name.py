"""The activations by name, with oneDNN's conventions."""

import inspect
from dataclasses import replace
from functools import cache
from typing import Any

from .annotations import Array, Operand, Target
from .dispatch import OPS, Dispatcher, register
from .routing import ALL_LAYOUTS, Route

# oneDNN's list is closed: an op that is added to the registry does not join it.
ACTIVATIONS = (
    *("abs", "clip", "clip_v2", "elu", "exp", "gelu_erf", "gelu_tanh", "hardsigmoid", "hardswish"),
    *("linear", "log", "logistic", "mish", "pow", "relu", "round", "soft_relu", "sqrt", "square"),
    *("swish", "tanh"),
)
# Which of oneDNN's two slots carries each parameter.
SLOTS = {"alpha": "alpha", "low": "alpha", "beta": "beta", "high": "beta", "exponent": "beta"}


def eltwise(
    alg: str,
    x: Operand,
    alpha: Operand | None = None,
    beta: Operand | None = None,
    scale: Operand = 1,
    *,
    out: Array | None = None,
    target: Target = None,
) -> Array:
    """`scale` times the activation named `alg`.

    For the clips `alpha` and `beta` are the bounds, and for ``"pow"`` `beta` is the exponent.
    int8 and uint8 keep their type: computed in float32, rounded to even and saturated.

    >>> import numpy as np
    >>> eltwise("relu", np.int8([-100, 3, 100]), scale=1.5)
    array([  0,   4, 127], dtype=int8)
    """
    name = _look_up("eltwise", alg, backward=False)
    arguments = (x, *_parameters("eltwise", name, alpha, beta), scale)
    return _scaled(name).apply(arguments, out, {} if target is None else {"target": target})


def eltwise_bwd(
    alg: str,
    dy: Operand,
    x_or_y: Operand,
    alpha: Operand | None = None,
    beta: Operand | None = None,
    *,
    out: Array | None = None,
    target: Target = None,
) -> Array:
    """`dy` times the slope of `alg`. A name that ends in ``_dst`` takes the forward output.

    >>> eltwise_bwd("tanh_dst", 2.0, [0.5])
    array([1.5])
    """
    name = _look_up("eltwise_bwd", alg, backward=True)
    arguments = (dy, x_or_y, *_parameters("eltwise_bwd", name, alpha, beta))
    return OPS[name].apply(arguments, out, {} if target is None else {"target": target})


@cache
def algorithms(backward: bool) -> dict[str, str]:
    """oneDNN's name for each algorithm, and the op that it means in this direction."""
    table = {name: f"{name}_bwd" if backward else name for name in ACTIVATIONS}
    for name in ACTIVATIONS:
        if f"{name}_bwd_use_dst" in OPS:
            table[f"{name}_dst"] = f"{name}_bwd_use_dst" if backward else name
    return {alg: name for alg, name in sorted(table.items()) if name in OPS}


def _look_up(caller: str, alg: str, backward: bool) -> str:
    choices = algorithms(backward)
    if not isinstance(alg, str) or alg not in choices:
        raise ValueError(f"{caller}: alg={alg!r} is not one of {', '.join(choices)}")
    return choices[alg]


def _parameters(caller: str, name: str, alpha: Any, beta: Any) -> list[Any]:
    given, values = {"alpha": alpha, "beta": beta}, []
    for parameter, default in OPS[name].parameters.items():
        value = given[SLOTS[parameter]]
        if value is None and default is inspect.Parameter.empty:
            raise ValueError(f"{caller}: {name} needs {SLOTS[parameter]}, its {parameter}")
        values.append(default if value is None else value)
    return values


class ScaledOp(Dispatcher):
    def __reduce__(self) -> tuple[Any, ...]:
        return _scaled, (self.__name__,)


@cache
def _scaled(name: str) -> ScaledOp:
    plain = OPS[name].definition
    return ScaledOp(replace(plain, parameters={**plain.parameters, "scale": 1.0}, by_name=True))


for _function in (eltwise, eltwise_bwd):
    register(Route(_function.__name__, ALL_LAYOUTS))
