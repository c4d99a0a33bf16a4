"""A NumPy function that cannot take a library's arrays gives what it gives on NumPy's."""

import numpy as np
import pytest
from scipy import special

import actkern as act
from actkern.fusion import trees
from tests.gpu_libraries import CuPy, Numba, PyTorch, each_library
from tests.harness import normal
from tests.test_fuse_tensors import function_of, torch

library = each_library(Numba, CuPy, PyTorch)

LINES = [
    "x = np.sort(np.exp(x), axis=0) + special.gammaln(y * y + 1)",
    "x = np.tanh(x @ x.T) * k",
    "a = x[1:].var(); b = x[:, ::2] * a; x = np.exp(b[0]) + b.std(axis=0)",
    "top = x.max(axis=1); x = np.sort(x - top[:, None]), x.min(0)",
    "x = np.cumsum(x.max(axis=1)) + x.argsort()[:, 0]",
    "x = np.asarray(x); x[1:] += x[:-1] * k; x = x.var(axis=0)",
    "z = np.exp(x).reshape(3, 8); z[0] = y.sum(); x = z.transpose(1, 0) + z[::-1].T",
    "z = np.exp(x); z.sort(); np.copyto(y, z[0]); x = z * y",
    "out = np.zeros((4, 6), np.float32); out[1:] = np.exp(x[1:]); x = x * np.arange(6) + out",
    "x = np.exp(x)[x > 0] * 2, np.concatenate([x * 2, x]), np.expand_dims(x, 0)[None]",
    "x = np.sqrt(abs(x)) if np.any(x < 0) else x; x = x * float(y.max()) + x[0, 0]",
]


def arrays(seed):
    return [normal((4, 6), seed=seed), normal(6, seed=seed + 1)]


def assert_agrees(line, put, get):
    plain = function_of(line, special=special)
    fused = act.fuse(plain)
    for seed in range(2):
        own, given = arrays(seed), [*map(put, arrays(seed))]
        found, expected = (fused(*given, 0.5), given), (plain(*own, 0.5), own)
        for y, want in zip(trees.leaves(found), trees.leaves(expected), strict=True):
            assert (get(y).dtype, get(y).shape) == (want.dtype, want.shape)
            np.testing.assert_allclose(get(y), want, rtol=2e-5, atol=2e-5)


@pytest.mark.one_in(2)
@pytest.mark.cuda
@pytest.mark.parametrize("line", LINES)
def test_gpu_arrays_have_numpys_meaning(library, line):
    assert_agrees(line, library.put, library.get)


@pytest.mark.parametrize(
    "line",
    [
        "a = x[1:].var(); b = x[:, ::2] * a; x = np.exp(b[0]) + b.std(axis=0)",
        "a = (x.var(axis=0) * x) @ x.T; x = np.tanh(a)",
        "a = x.max(axis=1); x = x[:, :4] - a",
        "z = np.exp(x); x = x.var()",
    ],
)
def test_numpys_meaning_holds_in_every_segment(line):
    plain = function_of(line)
    given = [torch.from_numpy(x).requires_grad_() for x in arrays(0)]
    y = act.fuse(plain)(*given, 0.5)
    assert y.requires_grad
    np.testing.assert_allclose(y.detach(), plain(*arrays(0), 0.5), rtol=2e-5, atol=2e-5)


def test_a_numpy_step_that_autograd_cannot_follow_names_its_line():
    def ranked(x):
        return np.sort(x * 2)

    with pytest.raises(TypeError, match=r"np\.sort\(x \* 2\).*autograd cannot follow"):
        act.fuse(ranked)(torch.ones(3, requires_grad=True))


def test_a_write_through_a_view_that_tensors_lack_is_refused():
    def reversed_in_place(x):
        x[::-1][0] = 5

    x = torch.zeros(3)
    with pytest.raises((TypeError, ValueError)):
        act.fuse(reversed_in_place)(x)
    assert not x.any()


@pytest.mark.cuda
def test_cupys_names_are_fused(gpu, monkeypatch):
    library = CuPy(gpu, monkeypatch)
    cupy = library.cupy

    @act.fuse(strict=True)
    def formula(x):
        return cupy.where(x > 0, cupy.exp(x), 0) / cupy.sum(x * x, axis=-1, keepdims=True)

    x = normal((4, 6))
    expected = np.where(x > 0, np.exp(x), 0) / np.sum(x * x, axis=-1, keepdims=True)
    np.testing.assert_allclose(library.get(formula(library.put(x))), expected, rtol=1e-5)
