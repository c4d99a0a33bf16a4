"""Where a sparse array's entries lie, once that has been checked. This is the host's version."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import wraps
from math import prod
from typing import Any, NamedTuple, NoReturn, TypeVar, cast

import numpy as np

from . import scans

Indices = tuple[np.ndarray, ...]  # on a GPU, `DeviceArray`s
Derivation = TypeVar("Derivation", bound=Callable[..., Any])


class Need(Enum):
    """What a caller wants of the one look at a compressed array's indices."""

    RANGE = auto()  # that they are within the shape; the pattern then never claims to be canonical
    GUARDED = auto()  # as RANGE, for kernels that on a GPU take any CSR indices without harm
    ORDER = auto()
    COPY = auto()  # for a result, too


def once(derive: Derivation) -> Derivation:
    """Makes a function of a pattern keep its results there, for any later call that has it."""

    @wraps(derive)
    def derived(pattern: "Pattern", *settings: Any) -> Any:
        results, key = vars(pattern).setdefault("derived", {}), (derive, settings)
        if key not in results:
            results[key] = derive(pattern, *settings)
        return results[key]

    return cast(Derivation, derived)


@dataclass(eq=False)
class Pattern:
    format: str  # "coo", "csr" or "csc"
    shape: tuple[int, ...]  # of the sparse axes
    indices: Indices  # one array for each axis, or the pointers and the minor indices
    is_canonical: bool  # sorted, with no cell stored twice
    is_borrowed: bool = True  # `indices` are the caller's own arrays, or are kept
    is_kept: bool = False  # `indices` are our own copy, which never changes and is never given away

    @property
    def count(self) -> int:
        return self.indices[-1].size

    def on_host(self) -> "Pattern":
        return self

    def beside(self, array: Any) -> "Pattern":
        """Gives the pattern as a job needs it that works where a plain array lies."""
        return self

    @once
    def transposed(self) -> "Pattern":
        """Gives a matrix's transpose, with the entries in the same order."""
        if self.format == "coo":
            indices = self.indices[::-1]
            return replace(self, shape=self.shape[::-1], indices=indices, is_canonical=False)
        return replace(
            self, format="csc" if self.format == "csr" else "csr", shape=self.shape[::-1]
        )

    def kept(self) -> "Pattern":
        """Gives a pattern that stays as it was checked."""
        return self if self.is_kept else replace(self.owned(), is_borrowed=True, is_kept=True)

    def coordinates(self) -> Indices:
        if self.format == "coo":
            return self.indices
        _, minor = self.indices
        major = [self.shape[axis] for axis in self._axes[:-1]]
        numbers = self._unravelled(self._major(), major) if len(major) > 1 else [self._major()]
        cells = (*numbers[: len(major)], minor)
        return tuple(cells[axis] for axis in self._axes)

    def has_duplicates(self) -> bool:
        """Finds out without a sort."""
        count = len(self.indices[-1])
        if self.format != "coo" and (columns := self.shape[self._axes[-1]]) <= 8 * count:
            pointers, minor = self.indices
            return scans.repeats_in_a_row(pointers, minor, np.zeros(columns, pointers.dtype))
        return scans.repeats(self._keys(), np.zeros(2 << count.bit_length(), np.int64))

    def by_rows(self) -> tuple["Pattern", Any]:
        """Gives a matrix as CSR, and where each entry was, or None if it has not moved.

        The entries of a row keep their order.
        """
        rows, columns = self.coordinates()
        pointers, order = grouped(rows, self.shape[0])
        return Pattern("csr", self.shape, (pointers, columns[order]), False, False), order

    @once
    def rows(self) -> tuple[Any, Any]:
        """Gives where the rows start, and any order that is needed to bring each together."""
        if self.format == "csr":
            return self.indices[0], None
        *leading, last = self.coordinates()
        if not leading:
            return np.array([0, len(last)]), None
        keys = leading[0] if len(leading) == 1 else sort_keys(self.shape[:-1], tuple(leading))[0]
        order = None
        if not (self.is_canonical and self.format == "coo"):
            row_count = prod(self.shape[:-1])
            if row_count <= len(last):
                return grouped(keys, row_count)
            keys, order = sorted_with_order(keys.astype(np.int64))
        is_start = np.concatenate([[True], keys[1:] != keys[:-1], [len(keys) > 0]])
        return np.flatnonzero(is_start), order

    def grouped_by(self, shape: tuple[int, ...]) -> tuple[Any, Any]:
        """As `rows`, for the entries that meet each element of an array that is broadcast to it."""
        cells = self.coordinates()[-len(shape) :]
        return grouped(np.ravel_multi_index(cells, shape, "clip"), prod(shape))

    @property
    def _axes(self) -> list[int]:
        """They run from the outermost to the innermost, in the order of the entries."""
        axes = [*range(len(self.shape))]
        return [*axes[:-2], *axes[:-3:-1]] if self.format == "csc" else axes

    def _unravelled(self, numbers: Any, shape: Sequence[int]) -> Indices:
        return np.unravel_index(numbers, shape)

    def _major(self) -> np.ndarray:
        pointers, minor = self.indices
        major = np.zeros(len(minor) + 1, np.int32 if len(pointers) < 2**31 else np.int64)
        scans.expand(pointers, major)
        return major[:-1]

    def _keys(self) -> np.ndarray:
        if self.format == "coo":
            return sort_keys(self.shape, self.indices)[0]
        cells = self._major(), self.indices[1]
        return sort_keys(compressed_shape(self.format, self.shape), cells)[0]

    def canonical(self) -> tuple["Pattern", np.ndarray, np.ndarray | None]:
        """Also gives the order that sorts the entries, and where each run of duplicates starts."""
        keys, order = sorted_with_order(self._keys())
        starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1], [True]]))
        first = order[starts[:-1]]
        if self.format == "coo":
            indices = tuple(axis[first] for axis in self.indices)
        else:
            pointers, minor = self.indices
            indices = np.searchsorted(starts, pointers).astype(pointers.dtype), minor[first]
        merged = Pattern(self.format, self.shape, indices, is_canonical=True, is_borrowed=False)
        return merged, order, None if len(first) == len(order) else starts

    def band(self, low: int, high: int, cargo: np.ndarray) -> tuple["Pattern", np.ndarray]:
        """Keeps a matrix's entries on diagonals `low` to `high`, and their part of `cargo`."""
        is_pairs = self.format == "coo"
        low, high = (-high, -low) if self.format == "csc" else (low, high)
        first, second, kept = (np.empty(len(a), a.dtype) for a in (*self.indices, cargo))
        scan = scans.band_of_pairs if is_pairs else scans.band_of_compressed
        count = scan(self.indices[0], self.indices[1], cargo, low, high, first, second, kept)
        for array in (first, second, kept) if is_pairs else (second, kept):
            array.resize(count, refcheck=False)  # it gives back the pages that were never touched
        is_canonical = self.is_canonical or count < 2
        return Pattern(self.format, self.shape, (first, second), is_canonical, False), kept

    def owned(self) -> "Pattern":
        if not self.is_borrowed:
            return self
        indices = tuple([part.copy() for part in self.indices])
        return Pattern(self.format, self.shape, indices, self.is_canonical, is_borrowed=False)

    def equals(self, other: "Pattern") -> bool:
        if self.format != other.format:
            return False
        return all(map(np.array_equal, self.indices, other.on_host().indices))


class Entries(NamedTuple):
    pattern: Pattern
    values: Any  # a dense array of the same library, in the same memory
    is_borrowed: bool = True  # `values` are the caller's own

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.pattern.shape, *self.values.shape[1:])


def malformed(name: str, reason: str) -> NoReturn:
    raise ValueError(f"{name}: the sparse array is malformed: {reason}")


def sort_keys(shape: Sequence[int], *sets: Indices) -> list[np.ndarray]:
    """Gives each set of coordinates integers that compare as they do, also between sets."""
    if prod(shape) < 2**63:
        return [np.ravel_multi_index(coordinates, shape) for coordinates in sets]
    cells = np.concatenate([np.stack(coordinates, 1) for coordinates in sets])
    ranks = np.unique(cells, axis=0, return_inverse=True)[1].ravel()
    return np.split(ranks, np.cumsum([len(coordinates[0]) for coordinates in sets[:-1]], dtype=int))


def sorted_with_order(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sorts keys that are not negative, and says where each was. Equal ones keep their order."""
    bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + bits > 63:
        order = np.argsort(keys, kind="stable")
        return keys[order], order
    # NumPy's plain sort is vectorised and its stable one is not, so the place joins the key.
    joined = keys << bits
    joined |= np.arange(len(keys))
    joined.sort()
    return joined >> bits, joined & ((1 << bits) - 1)


def grouped(keys: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Gives where the run of each key below `count` starts, and the order that makes the runs."""
    pointers, order = np.zeros(count + 2, np.int64), np.empty(len(keys), np.int64)
    scans.group(keys, pointers, order)
    return pointers[:-1], order


def compressed_shape(format: str, shape: tuple[int, ...]) -> tuple[int, int]:
    """Counts the rows of all the matrices and the columns, or for CSC the other way about."""
    if format == "csc":
        return prod(shape[:-2]) * shape[-1], shape[-2]
    return prod(shape[:-1]), shape[-1]


def checked(
    name: str, format: str, shape: tuple[int, ...], indices: Indices, count: int, need: Need
) -> Pattern:
    """Gives the pattern of an array with room for `count` values. None of its flags is trusted."""
    vectors = tuple([_as_vector(name, part) for part in indices])
    if format == "coo":
        return _checked_coordinates(name, shape, vectors, count)
    pointers, minor = vectors
    rows, columns = compressed_shape(format, shape)
    if len(pointers) != rows + 1:
        malformed(name, f"it has {len(pointers)} index pointers, not {rows + 1}")
    end = pointers.item(-1)
    if not 0 <= end <= count == len(minor):
        malformed(name, f"its pointers end at {end}, with {len(minor)} indices and {count} values")
    minor, is_copied = minor[:end], need is Need.COPY
    copy = np.empty(end if is_copied else 0, minor.dtype)
    pointers_ascend, is_within, is_canonical = scans.survey_compressed(
        pointers, minor, columns, need in (Need.ORDER, Need.COPY), copy
    )
    if not pointers_ascend:
        malformed(name, "its index pointers must start at 0 and never decrease")
    if not is_within:
        _check_range(name, minor, columns)
    if is_copied:
        return Pattern(format, shape, (pointers.copy(), copy), is_canonical, is_borrowed=False)
    return Pattern(format, shape, (pointers, minor), is_canonical)


def _checked_coordinates(
    name: str, shape: tuple[int, ...], indices: Indices, count: int
) -> Pattern:
    if [*map(len, indices)] != [count] * len(shape):
        needed = f"an index for each of its {count} values"
        malformed(name, f"each of its {len(shape)} axes needs {needed}")
    if not count:
        return Pattern("coo", shape, indices, True)
    is_within, is_canonical = scans.survey_pairs(indices[0], indices[-1], shape[0], shape[-1])
    if not is_within or len(shape) > 2:
        for axis, extent in zip(indices, shape, strict=True):
            _check_range(name, axis, extent)
    if len(shape) > 2:
        (keys,) = sort_keys(shape, indices)
        is_canonical = bool((keys[1:] > keys[:-1]).all())
    return Pattern("coo", shape, indices, is_canonical)


def _as_vector(name: str, indices: Any) -> np.ndarray:
    """Gives the indices as a compiled scan takes them."""
    if getattr(indices, "ndim", 0) != 1 or indices.dtype.kind != "i" or not indices.dtype.isnative:
        malformed(name, "its indices must be vectors of signed integers")
    flags = indices.flags
    return indices if flags.c_contiguous and flags.aligned else indices.copy()


def _check_range(name: str, indices: np.ndarray, extent: int) -> None:
    for index in int(indices.min()), int(indices.max()):
        if not 0 <= index < extent:
            malformed(name, f"index {index} is outside an axis of {extent}")
