"""The GPU's elementwise kernels give the same bits however the operands lie."""

from contextlib import nullcontext

import numpy as np
import pytest
from ml_dtypes import bfloat16

import actkern as act
from actkern.calls import plans
from actkern.targets.cuda.elementwise import division
from actkern.targets.cuda.runtime import numba_cuda
from tests.gpu_emulation import SECTOR
from tests.harness import assert_same_bits
from tests.sampling import some

pytestmark = pytest.mark.cuda

TYPES = [np.dtype(name) for name in ("u1", "f2", "f4", "f8", "c16")]
# For each, the shape of an array and the view of it that is used.
VIEWS = {
    "dense": ((4999,), lambda x: x),
    "shorter than a vector": ((3,), lambda x: x),
    "from the second": ((5003,), lambda x: x[1:]),
    "from the eighth": ((5003,), lambda x: x[7:]),
    "every other": ((9001,), lambda x: x[::2]),
    "even rows, unaligned": ((17, 321), lambda x: x[:, 1:]),
    "odd rows, unaligned": ((17, 320), lambda x: x[:, 1:]),
    "odd rows, aligned": ((17, 320), lambda x: x[:, :301]),
    "short rows": ((131, 38), lambda x: x[:, 1:]),
    "rows within a vector": ((1001, 4), lambda x: x[:, 1:]),
    "a half": ((21, 512), lambda x: x[:, 256:]),
    "backwards": ((17, 300), lambda x: x[::-1, 3:]),
    "three loops": ((3, 7, 301), lambda x: x[:, 1:, 2:]),
    "transposed": ((70, 45), lambda x: x.T),
    "a stack, transposed": ((35, 3, 33), lambda x: x.transpose(2, 1, 0)),
}


class DeviceView:
    """The same view of a copy on the GPU. It keeps the whole of the array."""

    def __init__(self, whole, view=lambda x: x):
        self.whole, part = numba_cuda().to_device(whole), view(whole)
        start = self.whole.__cuda_array_interface__["data"][0]
        address = start + part.ctypes.data - whole.ctypes.data
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": part.shape,
            "strides": part.strides,
            "typestr": part.dtype.str,
            "data": (address, False),
        }


def noise(shape, dtype, seed=0):
    values = np.random.default_rng(seed).uniform(1, 100, shape)
    return (values * (1 + 2j) if np.dtype(dtype).kind == "c" else values).astype(dtype)


def coin(shape):
    return np.random.default_rng(9).random(shape) < 0.5


def assert_equal(got, expected):
    np.testing.assert_array_equal(got.copy_to_host(), expected, strict=True)


@pytest.fixture(params=["one vector", "several, backwards", "wide numbers"])
def sharing(request, gpu, monkeypatch):
    """Gives small calls the kernels of large ones, and of those past 2^31 elements."""
    if request.param != "one vector":
        monkeypatch.setattr(division, "FILLING", 0)
    if request.param == "wide numbers":
        monkeypatch.setattr(division, "NARROW", 0)
    plans.PLANS.clear()
    with gpu.backwards() if gpu and "backwards" in request.param else nullcontext():
        yield
    plans.PLANS.clear()


@pytest.mark.parametrize("name", VIEWS)
def test_a_view_is_read(name, sharing, request):
    shape, view = VIEWS[name]
    for dtype in some(TYPES, request.node.name):
        y = noise(shape, dtype)
        x, mask = noise(view(y).shape, dtype, 1), coin(view(y).shape)
        got = act.where(DeviceView(mask), DeviceView(x), DeviceView(y, view))
        assert_equal(got, np.where(mask, x, view(y)))


@pytest.mark.parametrize("name", VIEWS)
def test_a_view_is_written_in_place_under_a_mask(name, sharing, request):
    shape, view = VIEWS[name]
    for dtype in some(TYPES[1:4], request.node.name):
        x = noise(shape, dtype)
        mask, on_gpu = coin(view(x).shape), DeviceView(x, view)
        act.square(on_gpu, where=DeviceView(mask), out=on_gpu)
        np.square(view(x), where=mask, out=view(x))
        assert_equal(on_gpu.whole, x)


@pytest.mark.parametrize("length", [3, 10, 64, 67, 301])
def test_a_row_mask_and_a_bias_are_broadcast(length, sharing, request):
    for dtype in some(TYPES, request.node.name):
        x, bias, mask = noise((37, length), dtype), noise(length, dtype, 1), coin((37, 1))
        got = act.where(DeviceView(mask), DeviceView(x), DeviceView(bias))
        assert_equal(got, np.where(mask, x, bias))


@pytest.mark.parametrize("shape", [(3, 37, 37), (50, 5, 3), (2, 40, 64)])
def test_triangles(shape, sharing, request):
    for dtype in some(TYPES, request.node.name):
        x = noise(shape, dtype)
        assert_equal(act.tril(DeviceView(x), 1), np.tril(x, 1))
        assert_equal(act.triu(DeviceView(x), -2), np.triu(x, -2))


def test_more_transposed_inputs_than_shared_memory_has_room_for():
    x, others = noise((40, 33), "f8"), [noise((33, 40), "f8", seed) for seed in range(7)]
    total = act.fuse(lambda x, a, b, c, d, e, f, g: x + a + b + c + d + e + f + g)
    got = total(DeviceView(x), *(DeviceView(other, np.transpose) for other in others))
    assert_equal(got, sum((other.T for other in others), x))


@pytest.mark.parametrize(
    ("name", "dtype"), [("gelu_tanh", np.float16), ("mish", bfloat16), ("exp", np.float32)]
)
def test_an_element_does_not_depend_on_its_neighbours(name, dtype):
    """Some of them take a rare path. The first call is large enough for two vectors a thread."""
    random = np.random.default_rng(0)
    x = (random.normal(size=20_001) * random.choice([1] * 30 + [100], 20_001)).astype(dtype)
    op, order = getattr(act, name), np.argsort(abs(x.astype(np.float32)))[:5003]
    assert_same_bits(op(x[order], target="cuda"), op(x, target="cuda")[order])


def traffic_of(gpu, call):
    """Gives the bytes that threads read, and the bytes of all sectors over all that is asked."""
    with gpu.counting(1) as record:
        call()
    (counts,) = record.counts
    arrays = counts.traffic.values()
    read = sum(array.bytes_read for array in arrays)
    asked = read + sum(array.bytes_written for array in arrays)
    sectors = sum(array.sectors_read + array.sectors_written for array in arrays)
    return read, SECTOR * sectors / asked


LAYOUTS = {
    "from the second": ((40_001,), lambda x: x[1:]),
    "even rows": ((40, 1025), lambda x: x[:, 1:]),
    "odd rows": ((40, 1024), lambda x: x[:, 1:]),
    "odd halves": ((40, 2002), lambda x: x[:, 1001:]),
    "short odd rows": ((200, 198), lambda x: x[:, 1:]),
    "the shortest covered": ((140, 290), lambda x: x[:, 1:]),
    "very short rows": ((1000, 38), lambda x: x[:, 1:]),
    "transposed": ((192, 256), lambda x: x.T),
    "a bias": ((1001,), lambda x: np.broadcast_to(x, (40, 1001))),
    "a short bias": ((197,), lambda x: np.broadcast_to(x, (200, 197))),
    "a very short bias": ((10,), lambda x: np.broadcast_to(x, (4000, 10))),
}


@pytest.mark.emulated
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("name", LAYOUTS)
def test_a_warp_uses_most_of_each_sector(gpu, name, dtype):
    shape, view = LAYOUTS[name]
    whole = noise(shape, dtype)
    dy, x = DeviceView(noise(view(whole).shape, dtype)), DeviceView(whole, view)
    _, ratio = traffic_of(gpu, lambda: act.relu_bwd(dy, x))
    assert ratio <= 1.25


@pytest.mark.emulated
def test_an_unaligned_array_is_updated_in_whole_sectors(gpu):
    x = DeviceView(noise(40_001, np.float16), lambda x: x[1:])
    _, ratio = traffic_of(gpu, lambda: act.relu(x, out=x))
    assert ratio <= 1.1


@pytest.mark.emulated
@pytest.mark.parametrize("op", [act.tril, act.triu])
def test_a_triangle_does_not_read_what_it_drops(gpu, op):
    x = noise((2, 197, 197), np.float16)
    on_gpu = DeviceView(x)
    read, _ = traffic_of(gpu, lambda: op(on_gpu))
    assert read <= 0.55 * x.nbytes
