"""Numba, CuPy and PyTorch behind one face, so that one test serves all three."""

import sys
from contextlib import contextmanager

import numpy as np
import pytest

from actkern.containers.torch import from_numpy, to_numpy
from actkern.targets.cuda.runtime import numba_cuda
from tests.gpu_emulation import stand_ins


class Numba:
    pool = "driver"

    def __init__(self, gpu, patch):
        self.cuda, self.stream = numba_cuda(), 0
        self.array = self.cuda.devicearray.DeviceNDArray

    def put(self, values, device=0):
        with self.cuda.gpus[device]:
            return self.cuda.to_device(values, self.stream)

    def get(self, array):
        return array.copy_to_host()

    @contextmanager
    def side_stream(self):
        self.stream = self.cuda.stream()
        yield int(self.stream.handle)
        self.stream.synchronize()
        self.stream = 0


class CuPy:
    pool = "cupy"

    def __init__(self, gpu, patch):
        self.cupy = stand_ins.install_cupy(gpu, patch) if gpu else pytest.importorskip("cupy")
        self.array = self.cupy.ndarray
        self.sparse = sys.modules.get("cupyx.scipy.sparse") or pytest.importorskip(
            "cupyx.scipy.sparse"
        )

    def put(self, values, device=0):
        with self.cupy.cuda.Device(device):
            return self.cupy.asarray(values)

    def get(self, array):
        return array.get()

    @contextmanager
    def side_stream(self):
        with self.cupy.cuda.Stream(non_blocking=True) as stream:
            yield stream.ptr

    def put_sparse(self, format, values, first, second, shape):
        values, first, second = map(self.put, (values, first, second))
        if format == "coo":
            return self.sparse.coo_matrix((values, (first, second)), shape)
        return getattr(self.sparse, f"{format}_matrix")((values, second, first), shape)

    def get_sparse(self, A):
        indices = (A.row, A.col) if A.format == "coo" else (A.indptr, A.indices)
        return tuple(map(self.get, (A.data, *indices)))


class PyTorch:
    pool = "torch"

    def __init__(self, gpu, patch):
        self.torch = stand_ins.install_torch(gpu, patch) if gpu else pytest.importorskip("torch")
        self.array = self.torch.Tensor
        if not (gpu or self.torch.cuda.is_available()):
            pytest.skip("this PyTorch was built without CUDA")

    def put(self, values, device=0):
        return from_numpy(values).to(self.torch.device("cuda", device))

    def get(self, array):
        assert array.is_cuda
        return to_numpy("get", array.cpu())

    @contextmanager
    def side_stream(self):
        stream = self.torch.cuda.Stream()
        with self.torch.cuda.stream(stream):
            yield stream.cuda_stream

    def put_sparse(self, format, values, first, second, shape):
        values, first, second = self.put(values), first.astype(np.int64), second.astype(np.int64)
        if format == "coo":
            indices = self.put(np.stack([first, second]))
            return self.torch.sparse_coo_tensor(indices, values, shape, check_invariants=False)
        parts = self.put(first), self.put(second), values
        return getattr(self.torch, f"sparse_{format}_tensor")(*parts, shape, check_invariants=False)

    def get_sparse(self, A):
        if A.is_sparse:
            return self.get(A._values()), *self.get(A._indices())
        if A.layout == self.torch.sparse_csc:
            return tuple(map(self.get, (A.values(), A.ccol_indices(), A.row_indices())))
        return tuple(map(self.get, (A.values(), A.crow_indices(), A.col_indices())))


def each_library(*kinds):
    """A fixture that gives each of these libraries in turn."""

    @pytest.fixture(params=kinds)
    def library(request, gpu, monkeypatch):
        return request.param(gpu, monkeypatch)

    return library
