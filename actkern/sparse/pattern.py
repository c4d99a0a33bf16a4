"""Where a sparse array's entries lie. It is always in host memory, and has always been checked."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import NoReturn

import numpy as np

from . import scans

Indices = tuple[np.ndarray, ...]


@dataclass(frozen=True, eq=False)
class Pattern:
    format: str  # "coo", "csr" or "csc"
    shape: tuple[int, ...]  # of the sparse axes
    indices: Indices  # one array for each axis, or the pointers and the minor indices
    is_canonical: bool  # sorted, with no cell stored twice

    def coordinates(self) -> Indices:
        if self.format == "coo":
            return self.indices
        pointers, minor = self.indices
        major = np.repeat(np.arange(len(pointers) - 1), np.diff(pointers))
        return (minor, major) if self.format == "csc" else (major, minor)[-len(self.shape) :]

    def canonical(self) -> tuple["Pattern", np.ndarray, np.ndarray | None]:
        """With the order that sorts the entries, and where each cell's run starts if any repeats."""
        step = -1 if self.format == "csc" else 1
        (keys,) = sort_keys(self.shape[::step], self.coordinates()[::step])
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
        starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1], [True]]))
        first = order[starts[:-1]]
        if self.format == "coo":
            indices = tuple(axis[first] for axis in self.indices)
        else:
            pointers, minor = self.indices
            indices = np.searchsorted(starts, pointers).astype(pointers.dtype), minor[first]
        merged = replace(self, indices=indices, is_canonical=True)
        return merged, order, None if len(first) == len(order) else starts

    def band(self, low: int, high: int) -> tuple["Pattern", np.ndarray]:
        """The entries of a matrix on diagonals `low` to `high`, and where they were."""
        first, second = self.indices
        kept = np.empty(len(second), np.intp)
        if self.format == "coo":
            kept = kept[: scans.band_of_pairs(first, second, low, high, kept)]
            return replace(self, indices=(first.take(kept), second.take(kept))), kept
        low, high = (-high, -low) if self.format == "csc" else (low, high)
        pointers = np.empty_like(first)
        kept = kept[: scans.band_of_compressed(first, second, low, high, kept, pointers)]
        return replace(self, indices=(pointers, second.take(kept))), kept

    def copy(self) -> "Pattern":
        return replace(self, indices=tuple(array.copy() for array in self.indices))

    def equals(self, other: "Pattern") -> bool:
        return self.format == other.format and all(map(np.array_equal, self.indices, other.indices))


def sort_keys(shape: Sequence[int], *sets: Indices) -> list[np.ndarray]:
    """For each set of coordinates, integers that compare as they do, also between sets."""
    if prod(shape) < 2**63:
        return [np.ravel_multi_index(coordinates, shape) for coordinates in sets]
    cells = np.concatenate([np.stack(coordinates, 1) for coordinates in sets])
    ranks = np.unique(cells, axis=0, return_inverse=True)[1].ravel()
    return np.split(ranks, np.cumsum([len(coordinates[0]) for coordinates in sets[:-1]], dtype=int))


def checked(
    name: str, format: str, shape: tuple[int, ...], indices: Indices, count: int
) -> Pattern:
    """The pattern of an array with room for `count` values. No flag of the array's is trusted."""

    def malformed(reason: str) -> NoReturn:
        raise ValueError(f"{name}: the sparse array is malformed: {reason}")

    def check_range(least: int, greatest: int, extent: int) -> None:
        if least < 0 or greatest >= extent:
            malformed(f"index {least if least < 0 else greatest} is outside an axis of {extent}")

    if any(
        array.ndim != 1 or array.dtype.kind != "i" or not array.dtype.isnative for array in indices
    ):
        malformed("its indices must be vectors of signed integers")
    indices = tuple(np.require(array, requirements="CA") for array in indices)
    if format != "coo":
        pointers, minor = indices
        rows, columns = shape[::-1] if format == "csc" else (1, *shape)[-2:]
        if len(pointers) != rows + 1:
            malformed(f"it has {len(pointers)} index pointers, not {rows + 1}")
        if pointers[0] or not scans.pointers_ascend(pointers):
            malformed("its index pointers must start at 0 and never decrease")
        if not pointers[-1] <= count == len(minor):
            malformed(
                f"its pointers end at {pointers[-1]}, with {len(minor)} indices and {count} values"
            )
        minor, is_canonical = minor[: pointers[-1]], True
        if len(minor):
            least, greatest, is_canonical = scans.survey_compressed(pointers, minor)
            check_range(least, greatest, columns)
        return Pattern(format, shape, (pointers, minor), is_canonical)

    if len(indices) != len(shape) or any(len(axis) != count for axis in indices):
        malformed(f"each of its {len(shape)} axes needs an index for each of its {count} values")
    if not count:
        return Pattern(format, shape, indices, True)
    *ends, is_canonical = scans.survey_pairs(indices[0], indices[-1])
    check_range(ends[0], ends[1], shape[0])
    check_range(ends[2], ends[3], shape[-1])
    for axis, extent in zip(indices[1:-1], shape[1:-1], strict=True):
        check_range(axis.min(), axis.max(), extent)
    return Pattern(format, shape, indices, is_canonical and len(shape) <= 2)
