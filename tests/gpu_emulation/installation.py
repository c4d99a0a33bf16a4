"""Puts the stand-in driver under numba-cuda, for the rest of the process."""

import ctypes
import sys
from functools import wraps

from actkern.targets.cuda import launcher
from actkern.targets.cuda.runtime import numba_cuda

from .driver import Driver
from .gpu import GPU

_installed: Driver | None = None


def has_real_driver() -> bool:
    """If so, this loads it, and the stand-in can no longer be installed in this process."""
    try:
        return not hasattr(ctypes.CDLL("libcuda.so.1"), "find_in_python")
    except OSError:
        return False


def install(*capabilities: tuple[int, int], multiprocessors: int = 2) -> GPU:
    """Emulate one device for each compute capability; by default, sm_90 and then sm_80.

    Later calls return the same machine. With few multiprocessors, a grid that is sized by their
    number must go round its loop even for small arrays.
    """
    global _installed
    if _installed is None:
        driver = Driver(GPU(capabilities or ((9, 0), (8, 0)), multiprocessors))
        if has_real_driver():
            raise RuntimeError("a real CUDA driver is already loaded")
        _forget_that_there_was_no_driver()
        numba_cuda()  # imported as actkern does it, which NumPy 2.5 needs
        _remember_ptx_of_cubins(driver.gpu)
        _explain_failed_launches(driver)
        _installed = driver
    if capabilities not in ((), _installed.gpu.capabilities):
        raise RuntimeError(f"already installed with {_installed.gpu.capabilities}")
    return _installed.gpu


def _forget_that_there_was_no_driver() -> None:
    if module := sys.modules.get("numba.cuda.cudadrv.driver"):
        module.driver.__init__()


def _remember_ptx_of_cubins(gpu: GPU) -> None:
    """A driver is given only the cubin, and the emulator needs what it was assembled from."""
    from numba.cuda.codegen import CUDACodeLibrary

    assemble = CUDACodeLibrary.get_cubin

    @wraps(assemble)
    def get_cubin(library, cc=None):
        cubin = assemble(library, cc)
        if (code := bytes(cubin.code)) not in gpu.ptx_of_cubin:
            # Link-time optimisation starts again from the IR, and makes different PTX.
            gpu.ptx_of_cubin[code] = (library.get_lto_ptx if library._lto else library.get_asm_str)(
                cc
            )
        return cubin

    CUDACodeLibrary.get_cubin = get_cubin


def _explain_failed_launches(driver: Driver) -> None:
    """Raise the emulator's own exception, since only a status code can pass through C."""
    check = launcher.check

    @wraps(check)
    def explained(outcome):
        error, driver.failure.error = getattr(driver.failure, "error", None), None
        try:
            return check(outcome)
        except Exception as status:
            if error is None:
                raise
            raise error from status

    launcher.check = explained
