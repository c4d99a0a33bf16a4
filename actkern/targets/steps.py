"""A plan as data: a list of steps, whatever the target.

Each value has a numbered *slot*. The call's values come first, as `spread_out` gives them, and
whatever a step makes takes the next slot. No step holds an array of the call that it was made for.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..arrays.device_array import DeviceArray, dense_strides
from .job import Plan, Values, spread_out
from .walk import Walk

MOST_WORDS = 512  # of a GPU kernel's arguments, which is the driver's limit
NO_MEMORY = 2**60  # addresses from here on belong to nothing
ROOM = 2**48  # bytes of that for each slot


class Constant(NamedTuple):
    """A value that is the same in every call."""

    value: Any


class Size(NamedTuple):
    """The length of one dimension of the array in a slot."""

    slot: int
    dimension: int

    def of(self, values: Sequence[Any]) -> int:
        return values[self.slot].shape[self.dimension]


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    dtype: np.dtype


class Allocate(NamedTuple):
    """Makes a dense array."""

    dtype: np.dtype
    shape: tuple[Size | int, ...]
    outermost_first: tuple[int, ...]  # its dimensions
    is_on_gpu: bool
    is_zeroed: bool = False

    def layout(self, values: Sequence[Any]) -> Layout:
        shape = tuple(size.of(values) if isinstance(size, Size) else size for size in self.shape)
        strides = dense_strides(shape, self.dtype.itemsize, self.outermost_first)
        return Layout(shape, strides, self.dtype)


class Launch(NamedTuple):
    """Runs a kernel. The walk's sources are slots, and all its arrays have been allocated."""

    walk: Walk
    is_on_gpu: bool


class Call(NamedTuple):
    """Calls Python with the values in these slots, for its effect. It may raise."""

    function: Callable[..., Any]
    slots: tuple[int, ...]
    results: int = 0  # if there are any, the function gives them as a tuple


class Derive(NamedTuple):
    """Calls Python for a value, such as a view. It has no effect, so planning may call it too."""

    function: Callable[..., Any]
    slots: tuple[int, ...]


class View(Derive):
    """Derives a view of the array in its first slot, from nothing but the layouts in its slots.

    So on a GPU it is worked out once, when the steps are bound.
    """


class Expect(NamedTuple):
    """Ends the plan, which then gives None, unless a function gives this value."""

    function: Callable[..., Any]
    slots: tuple[int, ...]
    value: Any


class Pack(NamedTuple):
    """Lays out a GPU kernel's arguments, and gives the address of an array of their addresses.

    That memory lasts until the next such step.
    """

    words: tuple[int, ...]
    # A word to replace, the slot of a Python number, and its type there: int64, float32 or float64.
    fields: tuple[tuple[int, int, np.dtype], ...]


Step = Constant | Size | Allocate | Launch | Call | Derive | Expect | Pack


class Listing(NamedTuple):
    """The steps of a plan, and the slots that it gives."""

    given: int  # how many slots the call fills
    steps: tuple[Step, ...]
    results: tuple[int, ...]
    gives_tuple: bool = True
    scalars: frozenset[int] = frozenset()  # if one of these is a 0-d ndarray, it gives a scalar

    def foresee(self, values: Values) -> list[Any]:
        """Gives a sample of what each slot would hold in this call, without running a kernel."""
        samples = [*spread_out(values)]
        for step in self.steps:
            samples += samples_of(step, samples)
        return samples


def samples_of(step: Step, values: Sequence[Any]) -> list[Any]:
    """Gives what a step would make. An array has the right layout, but no elements to read."""
    if isinstance(step, Constant):
        return [step.value]
    if isinstance(step, Size):
        return [step.of(values)]
    if isinstance(step, Derive):
        return [step.function(*[values[slot] for slot in step.slots])]
    if not isinstance(step, Allocate):
        return []
    shape, strides, dtype = step.layout(values)
    if step.is_on_gpu:
        return [DeviceArray(None, None, NO_MEMORY + ROOM * len(values), shape, strides, dtype)]
    return [np.ndarray(shape, dtype, strides=strides if all(shape) else None)]


def count_made(step: Step) -> int:
    """Gives the number of slots that a step fills."""
    if isinstance(step, Call):
        return step.results
    return 0 if isinstance(step, Launch | Expect) else 1


def listing_of(plan: Plan) -> Listing | None:
    """Gives None for a plan that was not built from steps, such as one that unwraps a container."""
    return getattr(getattr(plan, "__self__", None), "listing", None)
