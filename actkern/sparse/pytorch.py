"""PyTorch's sparse tensors. A batch of compressed matrices has its pointers joined into one run."""

import sys
from functools import cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ..arrays import tensors
from ..containers.torch import view_of
from . import records
from .device_pattern import DevicePattern, checked_on_device, unchecked
from .pattern import Entries, Need, Pattern, checked, malformed
from .records import Findings

FORMATS = {f"torch.sparse_{format}": format for format in ("coo", "csr", "csc")}


class Opened(NamedTuple):
    """A tensor's views of its own arrays."""

    tensor: Any
    format: str
    parts: list[Any]  # the indices
    values: Any

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the sparse axes."""
        return tuple(self.tensor.shape)[: self.tensor.ndim - self.tensor.dense_dim()]

    def flat_values(self) -> tuple[Any, bool]:
        """Gives them with one axis for the entries, and says if they are still the tensor's own."""
        if self.format == "coo" or self.parts[0].ndim == 1:
            return self.values, True
        return self.values.flatten(0, len(self.shape) - 2), self.values.is_contiguous()


class Known(NamedTuple):
    """A tensor that an activation can take without a look at its indices."""

    tensor: Any
    parts: list[Any]
    values: Any
    findings: Findings

    def with_values(self, values: Any) -> Any:
        """Gives a tensor with a copy of the indices as they now are."""
        return _assembled(self.tensor, [part.clone() for part in self.parts], values, self.findings)


def take_apart(name: str, tensor: Any, need: Need) -> Entries:
    opened = _opened(name, tensor)
    values, is_borrowed = opened.flat_values()
    if found := values.is_cuda and _on_device(name, opened, len(values), need):
        return Entries(found, values, is_borrowed)
    pattern = _on_host(name, opened, len(values), need)
    if pattern.count < len(values):
        return Entries(pattern, values[: pattern.count], is_borrowed)
    if need is Need.COPY and pattern.is_canonical:
        records.remember(tensor, opened.parts, Findings(True, None, is_sealed=False))
    return Entries(pattern, values, is_borrowed)


def glance(name: str, tensor: Any) -> Entries | None:
    opened = _opened(name, tensor)
    values, _ = opened.flat_values()
    findings, is_unchanged = _recalled(opened)
    if findings and findings.is_sealed and is_unchanged:
        pattern = findings.pattern
    else:
        pattern = _unchecked(name, opened, len(values))
    return Entries(pattern, values) if pattern else None


def known_canonical(name: str, tensor: Any) -> Known | None:
    """Opens a tensor whose indices were canonical, and show no change since.

    The record need not be sealed, since any change that PyTorch allows keeps a compressed or a
    coalesced tensor canonical. So nothing may be indexed with its indices.
    """
    _, format, parts, values = _opened(name, tensor)
    findings, is_unchanged = records.recall(tensor, parts)
    if not (findings and is_unchanged and findings.is_canonical):
        return None
    if format == "coo" and not (findings.is_sealed or tensor.is_coalesced()):
        return None
    return Known(tensor, parts, values, findings)


def _opened(name: str, tensor: Any) -> Opened:
    tensors.check_readable(name, tensor)
    format = _format_of(tensor.layout)
    if format is None:
        raise TypeError(f"{name}: it takes COO, CSR and CSC tensors, not {tensor.layout}")
    values = tensor._values() if format == "coo" else tensor.values()
    return Opened(tensor, format, _indices(tensor, format), values)


@cache
def _format_of(layout: Any) -> str | None:
    return FORMATS.get(str(layout))


def _recalled(opened: Opened) -> tuple[Findings | None, bool]:
    """Does `records.recall` on a GPU. The pattern may have been kept for the tensor's transpose."""
    findings, is_unchanged = records.recall(opened.tensor, opened.parts)
    if findings is None or findings.pattern is None:
        return None, False
    pattern: Any = findings.pattern
    if {pattern.format, opened.format} == {"csr", "csc"} and len(pattern.shape) == 2:
        pattern = pattern.transposed()
    fits = (pattern.format, pattern.shape) == (opened.format, opened.shape)
    return (findings._replace(pattern=pattern), is_unchanged) if fits else (None, False)


def _unchecked(name: str, opened: Opened, count: int) -> DevicePattern | None:
    shape, parts = opened.shape, opened.parts
    if not shape:
        return None
    vectors = parts[0].unbind() if opened.format == "coo" else parts
    return unchecked(name, opened.format, shape, vectors, count)


def _on_device(name: str, opened: Opened, count: int, need: Need) -> Pattern | None:
    """Gives the pattern of an earlier call, and all that it has derived, if it still holds."""
    tensor, format, parts, _ = opened
    findings, is_unchanged = _recalled(opened)
    if findings and findings.is_sealed and is_unchanged:
        return findings.pattern

    is_sealed = records.has_sole_access(tensor, parts)
    given = _unchecked(name, opened, count)
    if given is None or (is_unchanged and need is Need.GUARDED and format == "csr"):
        return given
    pattern: Any = findings and findings.pattern
    if not (pattern and pattern.equals(given)):
        pattern = checked_on_device(given, Need.COPY)
    if pattern is None:
        return None
    pattern = pattern.kept()
    records.remember(tensor, parts, Findings(pattern.is_canonical, pattern, is_sealed))
    return pattern


def _on_host(name: str, opened: Opened, count: int, need: Need) -> Pattern:
    parts = opened.parts if opened.values.is_cpu else [part.cpu() for part in opened.parts]
    indices, shape = tuple([view_of(name, part) for part in parts]), opened.shape
    if opened.format == "coo":
        indices = tuple([indices[0][axis] for axis in range(len(shape))])
        if not shape:  # it is taken for a vector of one cell
            shape, indices = (1,), (np.zeros(count, np.int64),)
    elif len(shape) > 2:
        indices = _joined(name, *indices)
    return checked(name, opened.format, shape, indices, count, need)


def put_together(name: str, model: Any, pattern: Pattern, values: Any) -> Any:
    batch = () if pattern.format == "coo" else pattern.shape[:-2]
    if batch:
        shapes = [tuple(part.shape) for part in _indices(model, pattern.format)]
        if pattern.count != prod(shapes[1]):
            malformed(name, "in a batch, no cell may be stored twice")
        values = values.reshape(*shapes[1], *values.shape[1:])
    if isinstance(pattern, DevicePattern):
        parts = pattern.natives()
        if batch:
            parts = [pattern.batch_pointers().view(shapes[0]), parts[1].view(shapes[1])]
        findings = Findings(pattern.is_canonical, pattern if pattern.is_kept else None, True)
        return _assembled(model, parts, values, findings)
    if pattern.format == "coo":
        indices = [np.array(pattern.indices)[: model.sparse_dim()]]
    else:
        indices = [*pattern.owned().indices]
        indices = [*_parted(*indices, *shapes)] if batch else indices
    parts = [_as_tensor(part, model) for part in indices]
    return _assembled(model, parts, values, Findings(pattern.is_canonical, None, is_sealed=False))


def _assembled(model: Any, parts: list[Any], values: Any, findings: Findings) -> Any:
    """Makes a tensor that takes over the `parts`. On a GPU it shares the pattern that was kept."""
    torch, shape, device = sys.modules["torch"], model.shape, model.device
    if model.is_sparse:
        result = torch.sparse_coo_tensor(
            *parts,
            values,
            shape,
            device=device,
            check_invariants=False,
            is_coalesced=findings.is_canonical,
        )
    else:
        result = torch.sparse_compressed_tensor(
            *parts, values, shape, layout=model.layout, device=device, check_invariants=False
        )
    if findings.pattern:
        records.remember(result, _indices(result, _format_of(model.layout)), findings)
    return result


def _indices(tensor: Any, format: str | None) -> list[Any]:
    if format == "coo":
        return [tensor._indices()]
    if format == "csr":
        return [tensor.crow_indices(), tensor.col_indices()]
    return [tensor.ccol_indices(), tensor.row_indices()]


def _as_tensor(indices: np.ndarray, model: Any) -> Any:
    tensor = sys.modules["torch"].from_numpy(indices)
    return tensor.to(model.device) if model.is_cuda else tensor


def _joined(name: str, pointers: np.ndarray, minor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    count, stored = prod(pointers.shape[:-1]), minor.shape[-1]
    if pointers[..., 0].any() or (pointers[..., -1] != stored).any():
        malformed(name, f"each matrix's pointers must run from 0 to {stored}")
    joined = pointers.reshape(count, pointers.shape[-1])[:, 1:] + stored * np.arange(count)[:, None]
    return np.append(0, joined), minor.reshape(-1)


def _parted(pointers: Any, minor: Any, *shapes: Any) -> tuple[np.ndarray, np.ndarray]:
    count, parted = prod(shapes[0][:-1]), np.zeros(shapes[0], minor.dtype)
    starts = shapes[1][-1] * np.arange(count).reshape(*shapes[0][:-1], 1)
    parted[..., 1:] = pointers[1:].reshape(parted[..., 1:].shape) - starts
    return parted, minor.reshape(shapes[1])
