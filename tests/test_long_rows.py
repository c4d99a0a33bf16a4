"""A row that is too long to hold is read in parts, whose peaks and sums are merged."""

from math import inf, nan

import numpy as np
import pytest
from ml_dtypes import bfloat16
from scipy import special

import actkern as act
from tests.harness import assert_same_bits, normal

LENGTH, EPSILON = 2**18 + 5001, np.finfo(np.float32).eps


def rows():
    noise, ramp = normal(LENGTH), np.linspace(0, 1, LENGTH, dtype=np.float32)
    confident, late = noise / 2, np.full(LENGTH, -inf, np.float32)
    confident[200_000], late[-9000:] = 70, noise[:9000]
    flat = np.full(LENGTH, 5000.5, np.float32)
    return np.stack([noise - 100, ramp / 4, ramp * 30, -ramp * 200, confident, late, flat])


def exact_log_softmax(x):
    """It keeps a dominant element's tiny value, which SciPy's rounds to 0."""
    gaps = np.float64(x) - x.max(-1, keepdims=True)
    weights = np.exp(gaps)
    np.put_along_axis(weights, gaps.argmax(-1, keepdims=True), 0, -1)
    return gaps - np.log1p(weights.sum(-1, keepdims=True)), np.maximum(gaps, -200)


@pytest.mark.parametrize("scale", [1, 0.3])
def test_the_softmaxes_keep_their_bounds(scale):
    x = rows()
    logs, gaps = exact_log_softmax(np.float64(x) * np.float32(scale))
    for name, exact in [("softmax", np.exp(logs)), ("log_softmax", logs)]:
        found, is_finite = getattr(act, name)(x, scale=scale), np.isfinite(exact)
        assert (found[~is_finite] == -inf).all()
        allowed = (8 - 2 * gaps) * np.spacing(abs(np.float32(np.where(is_finite, exact, 0))))
        assert (abs(found[is_finite] - exact[is_finite]) <= allowed[is_finite]).all(), name


def test_the_log_sum_and_the_loss():
    x = rows()
    logs, labels = exact_log_softmax(x)[0], x.argmax(1)
    np.testing.assert_allclose(
        act.logsumexp(x, 1), special.logsumexp(np.float64(x), 1), 4 * EPSILON
    )
    loss = act.cross_entropy(x, labels, reduction="none")
    np.testing.assert_allclose(loss, -logs.max(1), 8 * EPSILON)
    slopes = np.exp(logs)
    slopes[range(len(x)), labels] = np.expm1(logs.max(1))
    found = act.cross_entropy_bwd(1, x, labels, reduction="sum")
    np.testing.assert_allclose(found, slopes, 8 * EPSILON, 1e-44)
    np.testing.assert_allclose(act.bwd(act.logsumexp)(1, x, 1), np.exp(logs), 8 * EPSILON, 1e-44)


def test_16_bit_results_are_all_but_correctly_rounded():
    x = rows().astype(bfloat16)
    logs, _ = exact_log_softmax(x.astype(np.float32))
    losses = act.cross_entropy(x, x.argmax(1), reduction="none")
    for found, exact in [(act.softmax(x), np.exp(logs)), (losses, -logs.max(1))]:
        np.testing.assert_allclose(found.astype(float), exact, 1.02 * 2.0**-8, 1e-37)


@pytest.mark.parametrize("dtype", [np.float32, bfloat16])
def test_special_values_in_one_part(dtype):
    x = np.zeros((5, LENGTH), dtype)
    x[0], x[1, 9], x[2, -1], x[3, 99_999], x[3, 7], x[4, :20_000] = -inf, nan, inf, inf, nan, nan
    np.testing.assert_array_equal(np.float32(act.logsumexp(x, 1)), [-inf, nan, inf, nan, nan])
    y = act.softmax(x)
    assert not y[0].any() and np.isnan(y[1:]).all()


def test_a_causal_row_ends_within_a_part():
    x = normal((3, LENGTH))
    y = act.softmax(x, causal="lower_right")
    masked = np.where(np.tri(3, LENGTH, LENGTH - 3), np.float64(x), -inf)
    np.testing.assert_allclose(y, special.softmax(masked, 1), 6e-6)


@pytest.mark.cpu_only
def test_the_layout_changes_no_bit():
    x = np.tile(rows(), (3, 1))
    assert_same_bits(act.log_softmax(np.asfortranarray(x)), act.log_softmax(x))
