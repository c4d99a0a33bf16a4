"""The activations by name."""

import numpy as np
import pytest

import actkern as act
from reference import exact
from tests.harness import assert_same_bits, normal

NAMES = (
    *("relu", "linear", "soft_relu", "logistic", "tanh", "elu", "square", "sqrt", "abs", "exp"),
    *("log", "mish", "gelu_tanh", "gelu_erf", "swish", "clip", "clip_v2", "pow", "round"),
    *("hardsigmoid", "hardswish"),
)
FROM_OUTPUT = [f"{n}_dst" for n in ("relu", "logistic", "tanh", "elu", "sqrt", "exp", "clip_v2")]
ALPHA, BETA = 0.25, 0.75
SLOTS = {
    **dict.fromkeys(["relu", "soft_relu", "elu", "swish"], ("alpha",)),
    **dict.fromkeys(["linear", "hardsigmoid", "hardswish"], ("alpha", "beta")),
    **dict.fromkeys(["clip", "clip_v2"], ("low", "high")),
    "pow": ("alpha", "exponent"),
}
X, DY = normal(100), normal(100, seed=1)


def assert_close(got, expected):
    assert got.dtype == np.float32
    np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-6)


def assert_both_directions(alg, slots, parameters):
    name = alg.removesuffix("_dst")
    assert_close(act.eltwise(alg, X, *slots), exact(name, X, **parameters))
    if name != "round":
        slope = exact(f"{name}_bwd" if name == alg else f"{name}_bwd_use_dst", X, **parameters)
        assert_close(act.eltwise_bwd(alg, DY, X, *slots), DY * slope)


@pytest.mark.parametrize("alg", [*NAMES, *FROM_OUTPUT])
def test_slots_carry_the_parameters_and_spare_ones_are_ignored(alg):
    parameters = dict(zip(SLOTS.get(alg.removesuffix("_dst"), ()), (ALPHA, BETA), strict=False))
    assert_both_directions(alg, (ALPHA, BETA), parameters)


@pytest.mark.parametrize("alg", [name for name in SLOTS if name != "pow"])
def test_omitted_parameters_take_their_defaults(alg):
    assert_both_directions(alg, (), {})


def test_pow_needs_its_exponent():
    assert_both_directions("pow", (None, 3), {"exponent": 3})
    with pytest.raises(ValueError, match="eltwise: pow needs beta"):
        act.eltwise("pow", X, 2)
    with pytest.raises(ValueError, match="eltwise_bwd: pow_bwd needs beta"):
        act.eltwise_bwd("pow", DY, X, 2)


@pytest.mark.parametrize("alg", ["RELU", "relu_bwd", "mish_dst", "gelu", "", None, ["relu"]])
def test_an_unknown_name_lists_the_choices(alg):
    with pytest.raises(ValueError, match="eltwise: alg=") as caught:
        act.eltwise(alg, X)
    assert set(str(caught.value).split("one of ")[1].split(", ")) == {*NAMES, *FROM_OUTPUT}


def test_round_has_no_backward():
    with pytest.raises(ValueError, match="eltwise_bwd: alg='round'") as caught:
        act.eltwise_bwd("round", DY, X)
    choices = set(str(caught.value).split("one of ")[1].split(", "))
    assert choices == {*NAMES, *FROM_OUTPUT} - {"round"}


@pytest.mark.parametrize("scale", [0.3, -2, 0, normal(100, seed=2)], ids=type)
def test_scale_multiplies_the_result(scale):
    for _ in range(2):
        assert_same_bits(act.eltwise("square", X, scale=scale), X * X * scale)


def test_scale_comes_before_the_rounding_to_16_bits():
    x = np.float16([300, 0.1, 1e-4, 7.77])  # 300 squared is beyond float16
    expected = (np.square(x, dtype=np.float32) * np.float32(0.3)).astype(np.float16)
    assert_same_bits(act.eltwise("square", x, scale=0.3), expected)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize(
    ("alg", "arguments", "formula"),
    [
        ("linear", (0.5, -1), lambda x: x * 0.5 - 1),
        ("square", (), np.square),
        ("abs", (), np.abs),
        ("log", (None, None, 20), lambda x: 20 * np.log(x)),
        ("clip", (-2.5, 100.5), lambda x: np.clip(x, -2.5, 100.5)),
    ],
)
def test_bytes_round_to_even_saturate_and_turn_nan_into_zero(dtype, alg, arguments, formula):
    x, limits = np.arange(256).astype(dtype), np.iinfo(dtype)
    with np.errstate(all="ignore"):
        expected = np.nan_to_num(formula(x.astype(float))).clip(limits.min, limits.max).round()
    assert_same_bits(act.eltwise(alg, x, *arguments), expected.astype(int).astype(dtype))


def test_other_integers_follow_the_usual_rules():
    x = np.int16([-2, 3])
    assert_same_bits(act.eltwise("relu", x), np.int16([0, 3]))
    assert_same_bits(act.eltwise("relu", x, 0), np.float32([0, 3]))
    assert_same_bits(act.eltwise("relu", x, scale=2), np.float32([0, 6]))
    assert_same_bits(act.eltwise_bwd("relu", np.int8([5, 5]), np.int8(x)), np.float32([0, 5]))


def test_out_is_filled_and_returned():
    out = np.empty_like(X)
    assert act.eltwise("square", X, out=out, target="cpu") is out
    assert_same_bits(out, X * X)
    assert act.eltwise_bwd("exp_dst", DY, X, out=out) is out
    assert_same_bits(out, DY * X)
