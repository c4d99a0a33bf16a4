"""Imports numba-cuda, and says what is missing when there is no GPU to run on."""

import warnings
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from ...lanes.shield import shielded

ADVICE = "install actkern[cuda13], or actkern[cuda12] for a driver or a PyTorch of CUDA 12"


@cache
def numba_cuda() -> Any:
    return shielded(_import_numba_cuda)


@cache
def driver() -> Any:
    return numba_cuda().cudadrv.driver.binding


def multiprocessors() -> int:
    """Gives the number of the current GPU's SMs."""
    attribute = driver().CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
    return int(check(driver().cuDeviceGetAttribute(attribute, check(driver().cuCtxGetDevice()))))


def has_clusters() -> bool:
    """Tells if the current GPU's blocks can reach each other's shared memory."""
    return numba_cuda().get_current_device().compute_capability >= (9, 0)


def check(outcome: tuple[Any, ...]) -> Any:
    """Gives the result of a call to the `driver`, or raises its error."""
    if outcome[0]:
        raise RuntimeError(f"the CUDA driver reports {outcome[0].name}")
    return outcome[-1]


def _import_numba_cuda() -> Any:
    # Its lazy imports ask for `np.row_stack`, which NumPy 2.5 has dropped.
    is_lent = not hasattr(np, "row_stack")
    if is_lent:
        vars(np)["row_stack"] = lambda arrays: np.vstack(arrays)
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            from numba import cuda
            from numba.cuda.descriptor import cuda_target

            cuda_target.target_context.refresh()
    finally:
        if is_lent:
            del vars(np)["row_stack"]
    return cuda


@cache
def _what_is_missing() -> str | None:
    if find_spec("numba_cuda") is None:
        return f"no CUDA extra is installed; {ADVICE}"
    try:
        cuda = numba_cuda()
    except ImportError as error:
        return f"the CUDA extra cannot be imported ({error}); {ADVICE}"
    if not cuda.is_available():
        reason = " ".join(str(cuda.cuda_error() or "").split())
        if not reason:
            return f"the CUDA extra is incomplete: it has no NVVM; {ADVICE}"
        if "NO_DEVICE" not in reason:
            return f"there is no working NVIDIA driver ({reason})"
    elif len(cuda.gpus):
        return None
    return "the NVIDIA driver sees no GPU"


def require_gpu(caller: str) -> None:
    if missing := _what_is_missing():
        raise RuntimeError(f"{caller}: it cannot run on CUDA, because {missing}")


def describe() -> str:
    if missing := _what_is_missing():
        return f"not available: {missing}"
    return ", ".join(
        f"{gpu.name} (sm_{''.join(map(str, gpu.compute_capability))})" for gpu in numba_cuda().gpus
    )
