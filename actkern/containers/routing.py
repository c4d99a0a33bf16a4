"""Plans a call that is not all plain arrays and numbers. Its plan makes it so, and calls again."""

import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from ..arrays.kinds import is_container, is_instance, is_on_gpu, is_plain, is_scipys, is_sparse
from ..arrays.tensors import is_tensor, needs_grad
from ..calls import checks
from ..calls.plans import Settings
from ..targets.job import Plan, Values, spread_out
from . import autocast, dynamo, memory, protocols, torch


def plan_detour(op: Any, values: Values, settings: Settings) -> Plan | None:
    """None if the call needs none."""
    run, flat = op.runner(settings), spread_out(values)
    for i, value in enumerate(flat):
        if record := getattr(type(value), "__actkern_call__", None):  # a formula is being traced
            return lambda values: record(spread_out(values)[i], op, values, settings)
    if values[-1] is ...:  # NumPy's way to ask for a 0-d array in place of a scalar
        return lambda values: _as_array(run((*values[:-1], None)))
    if converters := _converters(op, values):
        return lambda values: run(
            tuple([converters[i](v) if i in converters else v for i, v in enumerate(values)])
        )
    if not any(map(_is_foreign, flat)):
        return None
    on_sparse = _plan_sparse(op, values, settings)
    if any(map(is_scipys, flat)) and not any(map(is_tensor, flat)):
        return on_sparse
    following = cache(partial(_following, op, settings, on_sparse))
    general: Plan = partial(_route, op, settings, on_sparse, following)
    if op.rules.in_own_library:
        return autocast.obeying(op, values, settings, general)
    foreign = [i for i, value in enumerate(flat) if not is_plain(value)]
    library = sys.modules.get("torch")
    ordinary = (library.Tensor, library.nn.Parameter) if library else ()
    can_repeat = settings[-1] != "cpu" and np.ndarray not in map(type, flat)
    repeated = partial(_repeated, op, settings, foreign, general)
    if can_repeat and all(is_instance(flat[i], "cupy", "ndarray") for i in foreign):
        return repeated()
    if foreign[0] < len(values) - 1 and all(type(flat[i]) in ordinary for i in foreign):
        on_gpu = cache(repeated) if can_repeat else lambda: general
        quick = torch.plan_for_ordinary(foreign, values[-1], run, general, following, on_gpu)
        return autocast.obeying(op, values, settings, quick)
    return autocast.obeying(op, values, settings, general)


def _plan_sparse(op: Any, values: Values, settings: Settings) -> Plan:
    handler, count = op.rules.sparse or _refuse_sparse, len(op.rules.arguments)
    _, _, options = op.spelled_out(values, settings)
    if "where" in options:  # it is a value, and so new in each call
        return lambda values: handler(op, *op.spelled_out(values, settings))
    return lambda values: handler(op, values[:count], values[-1], options)


def _refuse_sparse(op: Any, *_: Any) -> None:
    raise TypeError(f"{op.__name__}: it takes dense arrays, not sparse ones")


def _repeated(op: Any, settings: Settings, positions: list[int], general: Plan) -> Plan:
    from .repeated import plan_repeated  # here, so that the CPU never pays for it

    return plan_repeated(op, settings, positions, general)


def _converters(op: Any, values: Values) -> dict[int, Callable[[Any], Any]]:
    """For lists and the like. Beside a GPU array they wait, so as not to pass for host arrays."""
    name, rules, waits = op.__name__, op.rules, any(map(_is_foreign, spread_out(values)))
    converters: dict[int, Callable[[Any], Any]] = {}
    for i, (label, value) in enumerate(zip((*rules.arguments, "where"), values[:-1], strict=False)):
        if label in rules.integers and not (
            type(value) is int or is_instance(value, "torch", "SymInt")
        ):
            converters[i] = partial(checks.as_integer, name, label)
        elif not (is_plain(value) or waits):
            dtype = bool if i == len(rules.arguments) and rules.definition else None
            converters[i] = partial(checks.as_rectangular, name, label, dtype=dtype)
    return converters


def _route(op: Any, settings: Settings, on_sparse: Plan, following: Any, values: Values) -> Any:
    """What an array's class does not tell is asked in every call."""
    name, rules, flat, out = op.__name__, op.rules, spread_out(values), values[-1]
    if any(map(is_sparse, flat)):
        return on_sparse(values)
    if dynamo.is_exporting() and any(map(is_tensor, flat)):
        return dynamo.exported(op, *op.spelled_out(values, settings))
    if any(map(needs_grad, values[:-1])):
        return following()(values)
    if memory.is_lent(values):
        if rules.in_own_library:
            return op.plan_dense(values, settings)(values)
        return memory.lend(name, op.runner(settings), values, settings[-1])
    if rules.containers:
        result = rules.containers(op, *op.spelled_out(values, settings))
        if result is not NotImplemented:
            return result
    if is_container(out) and not isinstance(out, np.ndarray):
        raise TypeError(f"{name}: out must be an array or None, not {type(out).__name__}")
    result = op.run(tuple(np.asarray(v) if _is_foreign(v) else v for v in values), settings)
    return protocols.in_namespace(values, result) if out is None else out


def _following(op: Any, settings: Settings, on_sparse: Plan) -> Plan:
    from .autograd import following  # here, since it imports PyTorch

    return following(op, settings, partial(_route, op, settings, on_sparse, None))


def _is_foreign(value: Any) -> bool:
    return not is_plain(value) and (is_container(value) or is_sparse(value) or is_on_gpu(value))


def _as_array(result: Any) -> Any:
    return np.asarray(result) if isinstance(result, np.generic) else result
