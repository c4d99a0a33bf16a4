"""Settles where a call's arrays live and where it is computed, and brings the two together."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import dtypes
from ..arrays import tensors
from ..arrays.device_array import DeviceArray
from ..arrays.kinds import is_container, is_on_gpu, is_scalar
from ..calls import jobs
from ..targets.cuda.device import Device
from ..targets.cuda.owners import owner_of
from ..targets.cuda.runtime import require_gpu
from ..targets.job import Plan, Values, spread_out
from .torch import to_numpy


def on_device(op: str, run: Plan, values: Values, target: str | None) -> Any:
    """``run(values)`` with each GPU array borrowed, and each result in the first one's library."""
    require_gpu(op)
    flat, out = spread_out(values), values[-1]
    owners = {
        id(value): owner_of(value) for value in flat if not is_scalar(value) and is_on_gpu(value)
    }
    device, *others = owners.values()
    places = {f"GPU {each.gpu}" for each in owners.values()}
    if any(id(value) not in owners and _is_host_array(value) for value in flat):
        places.add("the CPU")
    if len(places) > 1:
        listed = " and ".join(sorted(places))
        raise ValueError(f"{op}: the arrays are on {listed}; move them to one device")
    outputs = [each for each in flat[len(values) - 1 :] if each is not None]
    for each in outputs:
        tensors.check_writable(op, each)
    plain = {
        id(value): _borrowed(op, value, owners[id(value)], device)
        if id(value) in owners
        else to_numpy(op, value)
        for value in flat
    }
    streams = {each.stream for each in others} - {device.stream}
    with device.current():
        for stream in streams:
            device.make_wait(device.stream, stream)
        borrowed = _each_value(lambda value: plain[id(value)], values)
        results = _on_host(device, run, borrowed) if target == "cpu" else run(borrowed)
        for stream in streams | device.streams_of_results():
            device.make_wait(stream, device.stream)
    for each in outputs:
        tensors.note_written(each)
    if outputs:
        return out if len(outputs) > 1 else outputs[0]
    return _each(lambda result: _resident(device, result).native, results)


def _each(convert: Callable[[Any], Any], results: Any) -> Any:
    return (
        tuple([_each(convert, each) for each in results])
        if type(results) is tuple
        else convert(results)
    )


def _each_value(convert: Callable[[Any], Any], values: Values) -> Values:
    return (*map(convert, values[:-1]), _each(convert, values[-1]))


def _is_host_array(value: Any) -> bool:
    """A scalar goes along with any array, as does a list."""
    return (isinstance(value, np.ndarray) or is_container(value)) and bool(np.ndim(value))


def _borrowed(op: str, value: Any, owner: Device, device: Device) -> DeviceArray:
    array = owner.borrow(op, value)
    array.device, ghost = device, array.ghost
    if not array.address and ghost.size:
        raise TypeError(f"{op}: a GPU array has elements, but no memory of its own")
    steps = (step for step, extent in zip(ghost.strides, ghost.shape, strict=True) if extent > 1)
    is_aligned = not any(number % ghost.itemsize for number in (array.address, *steps))
    if not (ghost.dtype.isnative and is_aligned) and dtypes.is_number(ghost.dtype):
        raise ValueError(f"{op}: a GPU array must be aligned, and in native byte order")
    return array


def _resident(device: Device, result: Any) -> DeviceArray:
    if type(result) is DeviceArray:
        return result
    with device.current():
        result = np.asarray(result)
        jobs.copy(result, array := device.empty_like(result, result.dtype))
        return array


def _on_host(device: Device, run: Plan, values: Values) -> Any:
    def fetch(value: Any) -> Any:
        return device.download(value) if type(value) is DeviceArray else value

    results = run(_each_value(fetch, values))
    for result, out in zip(jobs.as_tuple(results), jobs.as_tuple(values[-1]), strict=False):
        if out is not None:
            jobs.copy(result, out)
    return results
