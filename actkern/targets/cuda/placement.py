"""Settles where a call's arrays live and where it is computed, and brings the two together."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from ...containers import is_container, tensors
from ...containers.kinds import is_on_gpu
from .. import host
from ..device_array import DeviceArray
from .device import Device, Visit
from .owners import Numba, current_gpu, owner_of
from .runtime import numba_cuda, require_gpu


def call(
    name: str,
    on_arrays: Callable[..., Any],
    arguments: tuple[Any, ...],
    out: Any,
    options: Mapping[str, Any],
) -> Any:
    require_gpu(name)
    everything = (*arguments, *tensors.as_tuple(out), options.get("where"))
    owners = {id(value): owner_of(value) for value in everything if is_on_gpu(value)}
    if not owners:
        return on_arrays(Visit(name, Numba(current_gpu())), arguments, out, options)

    owner = next(iter(owners.values()))
    places = {f"GPU {each.gpu}" for each in owners.values()}
    if any(id(value) not in owners and _is_host_array(value) for value in everything):
        places.add("the CPU")
    if len(places) > 1:
        listed = " and ".join(sorted(places))
        raise ValueError(f"{name}: the arrays are on {listed}; move them to one device")
    tensors.each(partial(tensors.check_writable, name), out)
    device = Device(name, owner)

    def borrow(value: Any) -> Any:
        if id(value) not in owners:
            return tensors.to_numpy(name, value)
        return device.adopt(owners[id(value)].memory_of(name, value))

    options = {key: tensors.numpy_type(name, borrow(value)) for key, value in options.items()}
    run = partial(_on_host, on_arrays) if options.get("target") == "cpu" else on_arrays
    others = {each.stream for each in owners.values()} - {owner.stream}
    with numba_cuda().gpus[owner.gpu]:
        for stream in others:
            _make_wait(owner.stream, stream)
        result = run(device, tuple(map(borrow, arguments)), tensors.each(borrow, out), options)
        for stream in others:
            _make_wait(stream, owner.stream)
    tensors.each(tensors.note_written, out)
    return tensors.each(lambda array: array.native, result) if out is None else out


def _is_host_array(value: Any) -> bool:
    """A scalar goes along with any array, as does a list."""
    return (isinstance(value, np.ndarray) or is_container(value)) and bool(np.ndim(value))


def _make_wait(stream: int, earlier: int) -> None:
    """The host does not wait."""
    cuda = numba_cuda()
    event = cuda.event(timing=False)
    event.record(cuda.external_stream(earlier))
    event.wait(cuda.external_stream(stream))


def _on_host(
    on_arrays: Callable[..., Any],
    device: Device,
    arguments: tuple[Any, ...],
    out: Any,
    options: Mapping[str, Any],
) -> Any:
    def fetch(value: Any) -> Any:
        return device.download(value) if isinstance(value, DeviceArray) else value

    def send(result: Any, array: Any = None) -> DeviceArray:
        result = np.asarray(result)
        array = array or device.empty(result.shape, result.dtype, [result])
        device.copy(result, array)
        return array

    options = {key: fetch(value) for key, value in options.items()}
    result = on_arrays(host, tuple(map(fetch, arguments)), tensors.each(fetch, out), options)
    if out is None:
        return tensors.each(send, result)
    return tuple(map(send, tensors.as_tuple(result), tensors.as_tuple(out)))
