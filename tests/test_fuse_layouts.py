"""Formulas on the shapes and strides for which the CPU has a layout of its own, against NumPy."""

import numpy as np
import pytest
from scipy import special

import actkern as act
from tests.harness import assert_same_bits, normal
from tests.optional import torch


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "f8"])
def test_channels(dtype):
    """A plan for one number of channels must not serve another, nor touch the channels between."""

    def formula(first, last):
        return np.maximum(first, last), first + last

    fused = act.fuse(formula)
    for channels in (2, 3, 4, 5):
        image = (40 * abs(normal((1000, channels)))).astype(dtype)
        out, expected = np.full_like(image, 7), np.full_like(image, 7)
        expected[:, -1], expected[:, 0] = formula(image[:, 0], image[:, -1])
        fused(image[:, 0], image[:, -1], out=(out[:, -1], out[:, 0]))
        assert_same_bits(out, expected)


@pytest.mark.parametrize("side", [35, 150])
def test_a_stencil_of_shifted_views(side):
    def formula(centre, north, south, west, east):
        return 0.2 * (centre + north + south + west + east)

    grid, inner = normal((side, side)), slice(1, -1)
    views = grid[inner, inner], grid[:-2, inner], grid[2:, inner], grid[inner, :-2], grid[inner, 2:]
    out = np.zeros_like(grid)
    act.fuse(formula)(*views, out=out[inner, inner])
    assert_same_bits(out, np.pad(formula(*views), 1))


@pytest.mark.parametrize("shape", [(67, 100), (1000, 64), (3, 5000)])
def test_sums_of_columns_beside_sums_of_rows(shape):
    def formula(x):
        return x.sum(0), (x * x).sum(), np.logaddexp(0, x).sum()

    x = normal(shape)
    for found, expected in zip(act.fuse(formula)(x), formula(x.astype(float)), strict=True):
        np.testing.assert_allclose(found, expected, 1e-6, 1e-5)


@pytest.mark.parametrize(("points", "components"), [(64, 2), (1003, 5)])
def test_short_rows_that_come_of_broadcasting(points, components):
    def scores(x, mean, sd):
        return -0.5 * ((x[:, None] - mean) / sd) ** 2

    def formula(x, mean, sd):
        return special.logsumexp(scores(x, mean, sd), 1)

    rng = np.random.default_rng(0)
    arguments = rng.normal(size=points), rng.normal(size=components), rng.uniform(1, 2, components)
    leaves, dy = [torch.tensor(x, requires_grad=True) for x in arguments], rng.normal(size=points)
    y = scores(*leaves).logsumexp(1)
    expected = y.detach(), *torch.autograd.grad(y, leaves, torch.tensor(dy))
    found = act.fuse(formula)(*arguments), *act.bwd(formula, (0, 1, 2))(dy, *arguments)
    for value, want in zip(found, expected, strict=True):
        np.testing.assert_allclose(value, want.numpy(), 1e-11, 1e-12)
