"""oneDNN's eltwise primitive, built once and executed through its C API."""

import ctypes
import weakref
from collections.abc import Iterator
from contextlib import ExitStack
from ctypes import byref, c_float, c_int, c_int64, c_size_t, c_void_p
from importlib import metadata

from benchmarks.engines.case import Case, Way

_FILES = {file.name: file for file in metadata.files("onednn-cpu-gomp") or ()}
_dnnl = ctypes.CDLL(str(_FILES["libdnnl.so.3"].locate()))
_dnnl.dnnl_version.restype = ctypes.POINTER(c_int * 3)
_dnnl.omp_set_num_threads(1)  # Resolves to the OpenMP runtime that oneDNN is linked against.

TITLE = "oneDNN"
VERSIONS = {"onednn": "{}.{}.{}".format(*_dnnl.dnnl_version().contents)}

# The numbers below are the enumerators of dnnl_types.h, version 3.
_ALGORITHMS = {
    "relu": 0x20, "tanh": 0x21, "elu": 0x22, "square": 0x23, "abs": 0x24, "sqrt": 0x25,
    "linear": 0x26, "soft_relu": 0x27, "hardsigmoid": 0x28, "logistic": 0x29, "exp": 0x2A,
    "gelu_tanh": 0x2B, "swish": 0x2C, "log": 0x2D, "clip": 0x2E, "clip_v2": 0x2F, "pow": 0x30,
    "gelu_erf": 0x31, "round": 0x32, "mish": 0x33, "hardswish": 0x34,
}  # fmt: skip
_ALGORITHMS_FROM_OUTPUT = {
    "relu": 0x100, "tanh": 0x101, "elu": 0x102, "sqrt": 0x103, "logistic": 0x104, "exp": 0x105,
    "clip_v2": 0x106,
}  # fmt: skip
_DATA_TYPES = {"float16": 1, "bfloat16": 2, "float32": 3}
_CPU_ENGINE, _IN_ORDER_STREAM, _FORWARD_TRAINING, _UNIMPLEMENTED = 1, 1, 64, 3
_SRC, _DST, _DIFF_SRC, _DIFF_DST = 1, 17, 129, 145


class _Argument(ctypes.Structure):
    _fields_ = (("role", c_int), ("memory", c_void_p))


def _check(status: int) -> None:
    if status == _UNIMPLEMENTED:
        raise NotImplementedError
    if status:
        raise RuntimeError(f"oneDNN failed with status {status}")


class _Eltwise:
    """A primitive bound to the buffers of a case."""

    def __init__(self, case: Case) -> None:
        self._case = case  # oneDNN holds only raw pointers to its buffers.
        self._handles = ExitStack()
        weakref.finalize(self, self._handles.close)

        engine = self._create("engine", "engine_create", _CPU_ENGINE, c_size_t(0))
        shape, data_type = byref(c_int64(case.out.size)), _DATA_TYPES[case.dtype]
        layout = self._create(
            "memory_desc", "memory_desc_create_with_strides", 1, shape, data_type, None
        )
        self._stream = self._create("stream", "stream_create", engine, _IN_ORDER_STREAM)
        self._primitive = self._create(
            "primitive", "primitive_create", self._describe(engine, layout)
        )

        saved = _DST if case.is_from_output else _SRC
        roles = (_DIFF_DST, saved, _DIFF_SRC) if case.is_backward else (_SRC, _DST)
        memories = [
            self._create("memory", "memory_create", layout, engine, c_void_p(array.ctypes.data))
            for array in (*case.operands, case.out)
        ]
        self._arguments = (_Argument * len(roles))(*map(_Argument, roles, memories))

    def execute(self) -> None:
        # An OpenMP build returns only when it has finished, so the stream needs no wait.
        arguments = self._arguments
        _check(
            _dnnl.dnnl_primitive_execute(self._primitive, self._stream, len(arguments), arguments)
        )

    def _describe(self, engine: c_void_p, layout: c_void_p) -> c_void_p:
        case, given = self._case, self._case.parameters
        algorithms = _ALGORITHMS_FROM_OUTPUT if case.is_from_output else _ALGORITHMS
        algorithm = algorithms[case.activation]
        alpha = c_float(given.get("low", given.get("alpha", 0)))
        beta = c_float(given.get("high", given.get("exponent", given.get("beta", 0))))
        forward = self._create(
            "primitive_desc",
            "eltwise_forward_primitive_desc_create",
            *(engine, _FORWARD_TRAINING, algorithm, layout, layout, alpha, beta, None),
        )
        if not case.is_backward:
            return forward
        return self._create(
            "primitive_desc",
            "eltwise_backward_primitive_desc_create",
            *(engine, algorithm, layout, layout, layout, alpha, beta, forward, None),
        )

    def _create(self, kind: str, constructor: str, *arguments: object) -> c_void_p:
        handle = c_void_p()
        _check(_dnnl[f"dnnl_{constructor}"](byref(handle), *arguments))
        self._handles.callback(_dnnl[f"dnnl_{kind}_destroy"], handle)
        return handle


def ways(case: Case) -> Iterator[Way]:
    is_known = case.activation in _ALGORITHMS and case.dtype in _DATA_TYPES
    if not is_known or (case.name == "round" and case.dtype != "float32"):
        return
    try:
        yield Way("eltwise", _Eltwise(case).execute)
    except NotImplementedError:  # It has the 16-bit types only on some processors.
        return
