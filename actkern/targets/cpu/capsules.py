"""An ndarray over the memory in a DLPack capsule. `np.from_dlpack` takes ten times as long."""

from llvmlite import ir

from ...lanes.control import Words, call, counting, define, leave, load, on_stack, when
from ...lanes.values import INDEX
from .objects import Object

WRITEABLE = 0x400
NAME = int.from_bytes(b"dltensor", "little")


def define_viewer(module: ir.Module, name: str) -> None:
    """``view(capsule, dtype)``, or None for memory that is not the host's, or is not there."""
    _, arguments, _ = define(module, name, 3)
    builder, capsule, dtype = arguments.builder, Words(arguments)[0], Object(Words(arguments)[1])
    label, strides = Words(on_stack(builder, 16)), Words(on_stack(builder, 8 * 64))
    label[0], label[1] = NAME, 0
    tensor = Words(call("PyCapsule_GetPointer", capsule, label.address))
    data, device, shape = tensor[0], load(tensor.at(1), "i4"), Words(tensor[3])
    ndim = load(tensor.at(2), "i4").astype(INDEX)
    with when((device != 1) | (data == 0) | (ndim > 64) | ((ndim > 0) & (tensor[4] == 0))):
        call("Py_IncRef", dtype.known("None"))
        leave(dtype.known("None"))
    with counting(0, ndim) as d:
        strides[d] = Words(tensor[4])[d] * dtype.size_of_dtype
    call("Py_IncRef", dtype.address)
    layout = ndim, shape.address, strides.address, data + tensor[5], WRITEABLE
    array = call(dtype.known("NewFromDescr"), dtype.known("ndarray"), dtype.address, *layout, 0)
    with when(array != 0):
        call("Py_IncRef", capsule)
        call(dtype.known("SetBaseObject"), array, capsule)
    leave(array)
