"""A formula's quotient by a value that serves many elements, against NumPy's division."""

from math import inf, nan

import numpy as np
import pytest

import actkern as act
from tests.harness import assert_same_bits

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
divide = act.fuse(lambda x, divisor: x / divisor)


def of_every_size(dtype, count, seed):
    """Gives the special values, and then numbers of random bits."""
    limits = np.finfo(dtype)
    special = np.array(
        [0, inf, nan, limits.max, limits.tiny, limits.smallest_subnormal, 1, 3], dtype
    )
    drawn = np.frombuffer(np.random.default_rng(seed).bytes(count * limits.bits // 8), dtype)
    return np.concatenate([special, -special, drawn])


def assert_all_but_exact(found, expected):
    is_number = ~np.isnan(expected)
    assert np.array_equal(~np.isnan(found), is_number)
    found, expected = found[is_number], expected[is_number]
    assert np.array_equal(np.signbit(found), np.signbit(expected))
    np.testing.assert_array_max_ulp(found, expected, 1)
    limits = np.finfo(expected.dtype)
    is_ordinary = abs(expected) > limits.tiny / limits.eps
    assert np.count_nonzero(found[is_ordinary] != expected[is_ordinary]) <= 1


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_by_one_number(dtype):
    x = of_every_size(dtype, 500, seed=0)
    for divisor in of_every_size(dtype, 40, seed=1):
        assert_all_but_exact(divide(x, divisor), x / divisor)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("axis", [0, 1])
def test_by_a_value_for_each_row_or_column(dtype, axis):
    def formula(x, divisors):
        return x / divisors.max(axis, keepdims=True), x / np.sqrt(divisors)

    x = np.stack([np.roll(of_every_size(dtype, 112, seed=0), shift) for shift in range(128)])
    divisors = np.expand_dims(of_every_size(dtype, 112, seed=1), axis)
    for given in (divisors, np.broadcast_to(divisors, x.shape)):
        for found, expected in zip(act.fuse(formula)(x, given), formula(x, given), strict=True):
            assert_all_but_exact(found, expected)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_quotient_that_the_type_holds_is_exact(dtype):
    wholes = np.arange(-500, 500, dtype=dtype)
    for divisor in (1, 3, 7, 49, 255, -1001):
        assert_same_bits(divide(wholes * divisor, divisor), wholes * divisor / divisor)
    assert_same_bits(act.fuse(lambda x: x / 49)(wholes * 49), wholes)
