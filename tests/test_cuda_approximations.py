"""A GPU's approximate instructions keep the bounds, and stay out of what would magnify them."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import actkern as act
from actkern.ops.activations import OPS
from reference import ulp_error
from reference.inputs import apply
from tests.harness import assert_same_bits, normal

pytestmark = pytest.mark.cuda


def every_value(dtype):
    return np.arange(2**16, dtype=np.uint16).view(dtype)


@pytest.mark.parametrize("name", ["gelu_erf_bwd", "gelu_tanh_bwd", "mish_bwd", "swish_bwd"])
def test_a_slope_is_all_but_correctly_rounded_at_its_root_too(name):
    x = every_value(np.float16)
    with act.target("cuda"):
        got = apply(OPS[name], x)
    assert ulp_error(name, x, got).max() <= 0.51


@pytest.mark.parametrize("name", ["logistic_bwd", "tanh_bwd"])
def test_a_large_dy_brings_a_far_tail_back(name):
    x = np.linspace(-150, 150, 2**15).astype(bfloat16)
    dy = np.full_like(x, 2.0**60)
    with act.target("cuda"):
        got = apply(OPS[name], x, dy)
    assert ulp_error(name, x, got, dy=dy).max() <= 0.51


def test_exp_is_exact_where_the_result_is():
    x = np.float32([0, -0.0, -np.inf, -200, 89, 1e38, np.inf, np.nan])
    expected = np.float32([1, 1, 0, 0, np.inf, np.inf, np.inf, np.nan])
    assert_same_bits(act.exp(x, target="cuda"), expected)


def test_a_formula_of_one_op_gives_its_16_bit_results():
    x = every_value(np.float16)
    with act.target("cuda"):
        assert_same_bits(act.fuse(lambda x: act.gelu_erf(x))(x), act.gelu_erf(x))


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: act.gelu_erf(x) - x,
        lambda x: (1 - act.logistic(x)) * x,
        lambda x: np.logaddexp(-abs(x), np.log(-np.expm1(-abs(x)))),
    ],
)
def test_what_cancels_is_still_computed_in_float32(formula):
    x, fused = normal(2000, np.float16), act.fuse(formula)
    with act.target("cuda"):
        assert_same_bits(fused(x), fused(x.astype(np.float32)).astype(np.float16))
