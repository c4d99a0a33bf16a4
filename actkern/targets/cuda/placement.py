"""Settles where a call's arrays live and where it is computed, and brings the two together."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from ...containers import is_container, tensors
from ...containers.kinds import is_on_gpu
from .. import host
from ..device_array import DeviceArray
from . import replays
from .device import Device, Visit
from .owners import Memory, Numba, current_gpu, owner_of
from .runtime import numba_cuda, require_gpu


def call(route: Any, arguments: tuple[Any, ...], out: Any, options: Mapping[str, Any]) -> Any:
    name = route.__name__
    require_gpu(name)
    everything = (*arguments, *tensors.as_tuple(out), options.get("where"))
    owners = {id(value): owner_of(value) for value in everything if is_on_gpu(value)}
    if not owners:
        return route.on_arrays(Visit(name, Numba(current_gpu())), arguments, out, options)

    owner = next(iter(owners.values()))
    places = {f"GPU {each.gpu}" for each in owners.values()}
    if any(id(value) not in owners and _is_host_array(value) for value in everything):
        places.add("the CPU")
    if len(places) > 1:
        listed = " and ".join(sorted(places))
        raise ValueError(f"{name}: the arrays are on {listed}; move them to one device")
    tensors.each(partial(tensors.check_writable, name), out)

    def borrow(value: Any) -> Any:
        if id(value) not in owners:
            return tensors.numpy_type(name, tensors.to_numpy(name, value))
        return owners[id(value)].memory_of(name, value)

    borrowed = (
        tuple(map(borrow, arguments)),
        tensors.each(borrow, out),
        {key: borrow(value) for key, value in options.items()},
    )
    others = {each.stream for each in owners.values()} - {owner.stream}
    with numba_cuda().gpus[owner.gpu]:
        for stream in others:
            _make_wait(owner.stream, stream)
        result = _run(route, owner, *borrowed)
        for stream in others:
            _make_wait(stream, owner.stream)
    tensors.each(tensors.note_written, out)
    return result if out is None else out


def _run(
    route: Any, owner: Numba, arguments: tuple[Any, ...], out: Any, options: Mapping[str, Any]
) -> Any:
    """Gives the owner's own arrays."""
    name, outputs = route.__name__, () if out is None else tensors.as_tuple(out)
    values = (*arguments, *options.values(), *outputs)
    layouts = replays.key_of(values)
    key = (layouts, owner.gpu, len(arguments), *options)
    if replay := route.replays.get(key):
        results = replay.run(name, owner, [value for value in values if type(value) is Memory])
        if results is not None:
            return results[0] if len(results) == 1 else tuple(results)

    device = Device(name, owner)
    adopted = {id(value): device.adopt(value) for value in values if type(value) is Memory}

    def adopt(value: Any) -> Any:
        return adopted.get(id(value), value)

    on_host = options.get("target") == "cpu"
    result = (partial(_on_host, route.on_arrays) if on_host else route.on_arrays)(
        device,
        tuple(map(adopt, arguments)),
        tensors.each(adopt, out),
        {keyword: adopt(value) for keyword, value in options.items()},
    )
    scalars = [value for value in values if type(value) is not Memory]
    if layouts and (
        replay := replays.record(device.log, [*adopted.values()], len(outputs), result, scalars)
    ):
        if len(route.replays) >= replays.MOST:
            route.replays.clear()
        route.replays[key] = replay
    return tensors.each(lambda array: array.native, result) if out is None else None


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
