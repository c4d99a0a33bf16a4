"""The one cache of plans, for every function and both targets.

A plan is a function of a call's values, made once its checks have passed. It is keyed on the
values' fingerprint and on the settings, so a planner may look at nothing that the fingerprint does
not hold. What depends on more, such as a forbidden parameter, the plan must check in every call.
"""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from ..targets.cpu import runtime
from ..targets.job import Plan, Values, spread_out

Settings = tuple[Any, ...]

MOST = 4096
PLANS: dict[Hashable, Any] = {}
_kinds: set[type] = set()  # a fingerprint has their addresses, which must not be used again
UNCHANGING = (type(None), int, float, str, type, np.dtype, np.number, np.bool_)


def fingerprint(values: Values, settings: Settings) -> bytes | None:
    """Gives way to the machine code on first use."""
    globals()["fingerprint"] = compiled = runtime.fingerprinter()
    return compiled(values, settings)


def planned(
    planner: Callable[..., Plan], subject: Hashable, values: Values, settings: Settings = ()
) -> Plan:
    """What ``planner(subject, values, *settings)`` gives, for an op or a job as the `subject`."""
    key = subject, fingerprint(values, settings), settings
    try:
        return PLANS[key]
    except (KeyError, TypeError):  # a list as a setting cannot be hashed
        pass
    plan = planner(subject, values, *settings)
    if key[1] is not None and all(map(_cannot_change, settings)):
        keep(key, plan)
        _kinds.update(map(type, (*spread_out(values), *settings)))
    return plan


def keep(key: Hashable, plan: Any) -> Any:
    if len(PLANS) >= MOST:
        PLANS.clear()
        _kinds.clear()
    PLANS[key] = plan
    return plan


def forget(subject: Hashable) -> None:
    """Drops the plans of a subject that will never be called again."""
    for key in [*PLANS]:
        if type(key) is tuple and key[0] is subject:
            PLANS.pop(key, None)


def runner(planner: Callable[..., Plan], subject: Hashable, settings: Settings = ()) -> Plan:
    """Runs what is `planned` for whichever values it is given."""

    def run(values: Values) -> Any:
        try:
            plan = PLANS[subject, fingerprint(values, settings), settings]
        except (KeyError, TypeError):
            plan = None
        return (plan or planned(planner, subject, values, settings))(values)

    return run


def by_shape(planner: Callable[[Values], Plan]) -> Plan:
    """For a planner that must know the very sizes of the arrays."""

    def run(values: Values) -> Any:
        shapes = tuple([getattr(value, "shape", ()) for value in spread_out(values)])
        return planned(_plan_exactly, planner, values, shapes)(values)

    return run


def _plan_exactly(planner: Callable[[Values], Plan], values: Values, *shapes: Any) -> Plan:
    return planner(values)


def _cannot_change(setting: Any) -> bool:
    if isinstance(setting, tuple):
        return all(map(_cannot_change, setting))
    return (
        isinstance(setting, UNCHANGING) or type(setting).__name__ == "dtype"
    )  # as PyTorch names it
