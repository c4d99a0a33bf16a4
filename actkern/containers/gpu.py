"""Settles where a call's arrays live and where it is computed, and brings the two together."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .. import dtypes
from ..arrays import tensors
from ..arrays.device_array import DeviceArray, dense_strides
from ..arrays.kinds import is_container, is_on_gpu, is_scalar
from ..calls import jobs
from ..targets.cuda.device import NO_POOL, Device, refuse_capture
from ..targets.cuda.owners import Jax, owner_of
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
    places = {f"GPU {owner.gpu}" for owner in owners.values()}
    if any(id(value) not in owners and _is_host_array(value) for value in flat):
        places.add("the CPU")
    if len(places) > 1:
        listed = " and ".join(sorted(places))
        raise ValueError(f"{op}: the arrays are on {listed}; move them to one device")
    outputs = [output for output in flat[len(values) - 1 :] if output is not None]
    for output in outputs:
        tensors.check_writable(op, output)
    plain = {
        id(value): _borrowed(op, value, owners[id(value)], device)
        if id(value) in owners
        else to_numpy(op, value)
        for value in flat
    }
    streams = {owner.stream for owner in others} - {device.stream}
    with device.current():
        for stream in streams:
            device.make_wait(device.stream, stream)
        borrowed = _mapped(lambda value: plain[id(value)], values)
        results = _on_host(device, run, borrowed) if target == "cpu" else run(borrowed)
        given = () if outputs else jobs.as_tuple(results)
        if device.adopted > len(given) and not device.can_capture(has_temporaries=True):
            refuse_capture(NO_POOL, device.stream)
        if not outputs:
            results = _mapped(partial(_resident, device), results)
        for stream in streams | device.streams_of_results():
            device.make_wait(stream, device.stream)
        if Jax in map(type, owners.values()):  # it cannot be made to wait before it reuses memory
            device.synchronize()
    if not outputs:
        return _mapped(device.handed_over, results)
    for output in outputs:
        tensors.note_written(output)
    return out if len(outputs) > 1 else outputs[0]


def _mapped(convert: Callable[[Any], Any], values: Any) -> Any:
    """Converts one value, or all those in a tuple and in any tuples within it."""
    if type(values) is tuple:
        return tuple([_mapped(convert, value) for value in values])
    return convert(values)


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
    """Gives a result as an array on the GPU, in an order that the device's library can take."""
    if type(result) is not DeviceArray:
        result = np.asarray(result)
    elif type(device) is not Jax or result.flags.c_contiguous:
        return result
    if type(device) is Jax:
        array = device.empty(
            result.shape, dense_strides(result.shape, result.itemsize), result.dtype
        )
    else:
        array = device.empty_like(result, result.dtype)
    jobs.copy(result, array)
    return array


def _on_host(device: Device, run: Plan, values: Values) -> Any:
    def fetch(value: Any) -> Any:
        return device.download(value) if type(value) is DeviceArray else value

    results = run(_mapped(fetch, values))
    for result, out in zip(jobs.as_tuple(results), jobs.as_tuple(values[-1]), strict=False):
        if out is not None:
            jobs.copy(result, out)
    return results
