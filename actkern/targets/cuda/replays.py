"""Repeats a launch on other arrays of the same layout. Planning one takes longer than most run."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ...containers import tensors
from ..device_array import DeviceArray
from .compiler import start
from .owners import Memory, Numba
from .thread import VECTOR_BYTES

MOST = 256
UNCHANGING = (type(None), int, float, str, np.generic, np.dtype, type)


def key_of(values: Sequence[Any]) -> Hashable | None:
    """All that the plan depends on. A replay holds the scalars, so their ids are not reused."""
    addresses = [value.address if type(value) is Memory else None for value in values]
    key: list[Hashable] = []
    for value in values:
        if type(value) is Memory:
            address, shape, strides, dtype, _, writeable = value
            twin = addresses.index(address)
            key.append((shape, strides, dtype, writeable, address % VECTOR_BYTES, twin))
        elif isinstance(value, UNCHANGING):
            key.append(id(value))
        else:
            return None
    return tuple(key)


class Started(NamedTuple):
    """A launch in a device's log. It holds no array, so that temporaries are freed at once."""

    kernel: Any
    words: list[int]
    threads: int
    owners: dict[int, int]  # for each word that is an address, the id of the library's array


class Replay(NamedTuple):
    """Arrays are numbered in the order of the call's, and then of the new results."""

    kernel: Any
    words: list[int]  # each address as a distance from that of its array
    addresses: list[tuple[int, int]]  # the word's number, and the array's
    threads: int
    gaps: list[tuple[int, int, range]]  # two arrays, and the distances at which they overlap
    results: list[tuple[Any, ...]]  # the shape, strides and type of each
    scalars: list[Any]

    def run(self, name: str, owner: Numba, arrays: list[Memory]) -> list[Any] | None:
        """The new results; or None, with nothing done, if an output overlaps another array."""
        bases = [array.address for array in arrays]
        if any(bases[a] - bases[b] in overlap for a, b, overlap in self.gaps):
            return None
        results = [owner.empty(*layout) for layout in self.results]
        bases += [owner.memory_of(name, result).address for result in results]
        words = self.words.copy()
        for word, array in self.addresses:
            words[word] += bases[array]
        start(self.kernel, words, self.threads, owner.stream)
        return results


def record(
    log: Sequence[Any], arrays: Sequence[DeviceArray], outputs: int, result: Any, scalars: list[Any]
) -> Replay | None:
    """None unless all that the call did was allocate its `result`, and launch once.

    The last `outputs` of the `arrays` were given as `out`.
    """
    fresh = () if outputs else tensors.as_tuple(result)
    if not log or log[:-1] != [id(each.native) for each in fresh]:
        return None
    if not isinstance(launch := log[-1], Started):
        return None
    known, words = [*arrays, *fresh], launch.words.copy()
    numbers = {id(array.native): number for number, array in enumerate(known)}
    addresses = [(word, numbers[owner]) for word, owner in launch.owners.items()]
    for word, array in addresses:
        words[word] -= known[array].address

    def overlap(a: DeviceArray, b: DeviceArray) -> range:
        (a_low, a_high), (b_low, b_high) = (
            [end - each.address for end in each.inspect(byte_bounds)] for each in (a, b)
        )
        return range(b_low - a_high + 1, b_high - a_low)

    gaps = [
        (a, b, overlap(arrays[a], arrays[b]))
        for a in range(len(arrays) - outputs, len(arrays))
        for b in range(a)
        if arrays[a].address != arrays[b].address
    ]
    layouts = [(each.shape, each.strides, each.dtype) for each in fresh]
    return Replay(launch.kernel, words, addresses, launch.threads, gaps, layouts, scalars)
