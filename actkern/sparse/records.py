"""Remembers what a check found in a tensor's indices, for as long as their memory lives.

A sparse tensor's version counts the changes made through it and its views. It misses those made
through the dense tensors that it was built from. So the version alone vouches for the indices only
if no such tensor exists: the record is then *sealed*. Kernels index with our own copy, so no change
at all can make them read out of bounds.
"""

import sys
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from .device_pattern import DevicePattern

# A storage is held by the sparse tensor, by the view of it in hand, and by its Python object.
SOLE_HOLDERS = 3


class Findings(NamedTuple):
    is_canonical: bool
    pattern: DevicePattern | None  # on a GPU, a `kept` one
    is_sealed: bool


class Record(NamedTuple):
    findings: Findings
    stamp: tuple[Any, ...] | None
    witness: Any  # it shares the version of the tensor that was checked, and has no memory
    version: int
    watches: list[Any]  # weak references, which drop the record when a storage is freed


_records: dict[tuple[int, ...], Record] = {}


def recall(tensor: Any, parts: Sequence[Any]) -> tuple[Findings | None, bool]:
    """Gives the last findings for these indices, and says if PyTorch shows them unchanged since.

    The `parts` are the tensor's views of its indices.
    """
    record = _records.get(_key(parts))
    if record is None:
        return None, False
    if pattern := record.findings.pattern:
        pattern.indices[0].device.refuse_capture()  # a replay would go on trusting the record
    if record.stamp is None or record.witness._version != record.version:
        return record.findings, False
    return record.findings, record.stamp == _stamp(tensor, parts)


def remember(tensor: Any, parts: Sequence[Any], findings: Findings) -> None:
    key, stamp = _key(parts), _stamp(tensor, parts)
    witness, version = None, 0
    if stamp is not None:
        witness, version = parts[0].detach(), tensor._version
        witness.data = sys.modules["torch"].empty(0, device="cpu")

    def forget(_: Any, records: Any = _records) -> None:  # at exit, the module may be gone first
        records.pop(key, None)

    watches = [weakref.ref(part.untyped_storage(), forget) for part in parts]
    _records[key] = Record(findings, stamp, witness, version, watches)


def has_sole_access(tensor: Any, parts: Sequence[Any]) -> bool:
    """Tells if nothing else shares the indices. PyTorch shows that only for COO."""
    storage = parts[0].untyped_storage()
    holders = sys.modules["torch"]._C._storage_Use_Count(storage._cdata)
    # Memory that another library has lent cannot be resized.
    return tensor.is_sparse and holders == SOLE_HOLDERS and storage.resizable()


def _key(parts: Sequence[Any]) -> tuple[int, ...]:
    """Each stream has its own record, since our copy is made and freed in one stream's order."""
    first = parts[0]
    streams = sys.modules["torch"]._C
    stream = streams._cuda_getCurrentRawStream(first.get_device()) if first.is_cuda else 0
    return id(first.untyped_storage()), id(parts[-1].untyped_storage()), stream


def _stamp(tensor: Any, parts: Sequence[Any]) -> tuple[Any, ...] | None:
    """A CSR tensor and its transpose have the same. One from inference mode has no version."""
    if tensor.is_inference() or parts[0].is_inference():
        return None
    is_csc = tensor.layout is sys.modules["torch"].sparse_csc
    shape = tensor.shape
    places = [(part.data_ptr(), part.shape, part.stride(), part.dtype) for part in parts]
    return tensor._version, shape[::-1] if is_csc else shape, tensor._nnz(), places
