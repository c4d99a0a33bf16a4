"""Numbers that a GPU computes for the host. Those that a call asks together cost one wait."""

import threading
from operator import itemgetter
from typing import Any
from weakref import WeakSet

import numpy as np

from ..arrays.device_array import DeviceArray, view
from ..calls import jobs
from ..dtypes import FLOAT64
from ..kernels import indices as formulas
from . import vectors


class Question:
    """Asking does not wait. An answer waits, and brings all the others that its stream owes."""

    def __init__(self, number: DeviceArray) -> None:
        self.number = number
        self.found: float | None = None
        _asked.unanswered.add(self)

    def answer(self) -> float:
        if self.found is None:
            due = [
                other for other in _asked.unanswered if share_a_stream(self.number, other.number)
            ]
            for question, found in zip(due, _fetched([q.number for q in due]), strict=True):
                question.found = float(found)
                _asked.unanswered.remove(question)
        assert self.found is not None
        return self.found


class _Asked(threading.local):
    def __init__(self) -> None:
        self.unanswered = WeakSet[Question]()


_asked = _Asked()


def any_difference(*pairs: tuple[Any, Any], total: Any = 0) -> Question:
    """Its answer is 0 if each vector equals its partner, which may be one integer.

    Any `total` of other differences is added.
    """
    for first, second in pairs:
        operands = {"first": first, "second": second, "earlier": total}
        total = vectors.total(formulas.differences, operands)
    return Question(total)


def share_a_stream(first: DeviceArray, second: DeviceArray) -> bool:
    return (first.device.gpu, first.device.stream) == (second.device.gpu, second.device.stream)


def _fetched(numbers: list[DeviceArray]) -> np.ndarray:
    together = numbers[0]
    with together.device.current():
        if len(numbers) > 1:
            together = vectors.empty(together, len(numbers), dtype=FLOAT64)
            for place, number in enumerate(numbers):
                jobs.copy(number, view(together, itemgetter(slice(place, place + 1))))
        return np.ravel(np.asarray(together))
