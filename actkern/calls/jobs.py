"""The plans of one job or one copy, for code that runs them at once."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..arrays.device_array import DeviceArray, view
from ..targets.job import Job, Plan, Values
from . import plans
from .steps import BOOL as BOOL
from .steps import Steps
from .steps import is_huge as is_huge
from .steps import narrowed as narrowed


def plan(job: Job, values: Values) -> Plan:
    """The plan gives the job's one result, or a tuple of several."""
    steps = Steps(values)
    results = steps.launch(job)
    return steps.giving(results if len(results) > 1 else results[0])


def run(job: Job, values: Values) -> Any:
    return plans.planned(plan, job, values)(values)


def cast(array: Any, dtype: np.dtype, target: str | None = None) -> Any:
    """Gives a new array of `dtype`, in the same memory and order."""
    values = array, None
    return plans.planned(_plan_cast, "cast", values, (dtype, target))(values)


def copy(source: Any, out: Any, mask: Any = True, target: str | None = None) -> None:
    """Does what ``np.copyto(out, source, "unsafe", mask)`` does, in either memory."""
    values = source, mask, out
    plans.planned(_plan_copy, "copy", values, (target,))(values)


def _plan_cast(_: str, values: Values, dtype: np.dtype, target: str | None) -> Plan:
    source, steps = 0, Steps(values)
    return steps.giving(steps.cast(source, dtype, target))


def _plan_copy(_: str, values: Values, target: str | None) -> Plan:
    source, mask, out = range(3)
    steps = Steps(values)
    steps.copy(source, out, None if values[mask] is True else mask, target)
    return steps.giving(out)


def as_complex(parts: Iterable[Any], dtype: np.dtype) -> Any:
    real, imaginary = parts
    if type(real) is DeviceArray:
        result = real.device.empty_like(real, dtype)
    else:
        result = np.empty_like(real, dtype)
    copy(real, view(result, np.real))
    copy(imaginary, view(result, np.imag))
    return as_result(result)


def as_tuple(results: Any) -> tuple[Any, ...]:
    return results if type(results) is tuple else (results,)


def as_result(array: Any) -> Any:
    """NumPy's functions give a scalar in place of a 0-d array."""
    return array[()] if type(array) is np.ndarray and not array.ndim else array
