"""Under graph capture a call is right on replay, or raises."""

import gc

import numpy as np
import pytest
from scipy import special

import actkern as act
from actkern.targets.cuda.runtime import driver
from tests.gpu_libraries import CuPy, Numba, PyTorch, each_library
from tests.harness import normal

pytestmark = [pytest.mark.cuda, pytest.mark.emulated]
library = each_library(Numba, CuPy, PyTorch)
SHAPE, SLOPES = (40, 4), [0.1, 0.2, 0.3, 0.4]
over_its_norm = act.fuse(lambda x: x / (x * x).sum() ** 0.5)
scaled = act.fuse(lambda x, factors: x * factors)


def weight_gradient(x):
    standard = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    return (x * standard).sum(0)


def shifted_squares(x):
    act.square(x[:-1], out=x[1:])
    return x


# Each has a call, the same in NumPy, and the libraries whose arrays a graph can capture it on.
EVERY, POOLED = (Numba, CuPy, PyTorch), (CuPy, PyTorch)
CALLS = {
    "in place": (lambda x: act.tanh(x, out=x), np.tanh, EVERY),
    "a new result": (
        lambda x: act.softmax(x, scale=0.5),
        lambda x: special.softmax(x / 2, 1),
        POOLED,
    ),
    "a view": (act.trace, np.trace, POOLED),
    "sums": (lambda x: act.layer_norm_bwd(x, x, x[0], eps=1e-5)[1], weight_gradient, [PyTorch]),
    "stages": (over_its_norm, lambda x: x / np.linalg.norm(x), [PyTorch]),
    "overlap": (shifted_squares, lambda x: np.vstack([x[:1], x[:-1] ** 2]), [PyTorch]),
    "a list": (lambda x: act.prelu(x, SLOPES), None, []),
    "a list as a mask": (lambda x: act.softmax(x, where=[True, False, True, True]), None, []),
    "a list in a formula": (lambda x: scaled(x, SLOPES), None, []),
    "a parameter that is checked": (lambda x: act.soft_relu(x, alpha=x), None, []),
    "on the CPU": (lambda x: act.tanh(x, target="cpu"), None, []),
}


def overwrite(array, values, library):
    act.linear(library.put(values), out=array)


@pytest.mark.parametrize("name", CALLS)
def test_a_captured_call_is_right_on_replay_or_raises(gpu, library, name):
    call, with_numpy, libraries = CALLS[name]
    with library.side_stream() as stream:
        x = library.put(normal(SHAPE))
        for _ in range(3):  # the first call, and those that repeat it
            if type(library) not in libraries:
                with gpu.capturing(stream), pytest.raises(RuntimeError, match="cannot capture"):
                    call(x)
            else:
                with gpu.capturing(stream) as graph:
                    y = call(x)
                gc.collect(0)
                for seed in (1, 2):
                    overwrite(x, normal(SHAPE, seed=seed), library)
                    graph.replay()
                    expected = with_numpy(normal(SHAPE, seed=seed).astype(float))
                    np.testing.assert_allclose(library.get(y), expected, 1e-4, 1e-5)
            call(x)


@pytest.mark.parametrize("kind", [CuPy, PyTorch])
def test_a_sparse_call_raises(gpu, monkeypatch, kind):
    library = kind(gpu, monkeypatch)
    with library.side_stream() as stream:
        matrix = library.put_sparse("coo", normal(2), np.arange(2), np.arange(2), (2, 2))
        with gpu.capturing(stream), pytest.raises(RuntimeError, match="captur"):
            act.relu(matrix)


def test_another_librarys_stream_is_drawn_into_the_capture(gpu, monkeypatch):
    one, other = CuPy(gpu, monkeypatch), PyTorch(gpu, monkeypatch)
    with one.side_stream(), other.side_stream() as stream:
        x, out = one.put(normal(SHAPE)), other.put(normal(SHAPE))
        with gpu.capturing(stream), pytest.raises(RuntimeError, match="cannot capture"):
            act.prelu(x, SLOPES, out=out)


def test_the_emulator_replays_a_copy_from_the_hosts_later_memory(gpu, monkeypatch):
    """This is why an upload is refused."""
    library, source = CuPy(gpu, monkeypatch), np.zeros(4, np.float32)
    with library.side_stream() as stream:
        x = library.put(np.ones(4, np.float32))
        with gpu.capturing(stream) as graph:
            driver().cuMemcpyHtoDAsync(x.data.ptr, source.ctypes.data, source.nbytes, stream)
        assert library.get(x).tolist() == [1] * 4
        source[:] = 9
        graph.replay()
        assert library.get(x).tolist() == [9] * 4
