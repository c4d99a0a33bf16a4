"""With a finite dy, a gradient is infinite or NaN only where the exact one is."""

import numpy as np
import pytest
from scipy import special

import actkern as act
from actkern.ops.activations import OPS
from reference import FORMULAS
from reference.arithmetic import Multiprecision, mp
from reference.error import rounded_parameters
from reference.inputs import label, parameter_sets

EXTREME_PARAMETERS = {
    "pow_bwd": [{"exponent": 1e20, "alpha": 1e30}, {"exponent": -30, "alpha": 1e30}],
    "hardswish_bwd": [{"alpha": 1e-39, "beta": 0.25}],
    "celu_bwd": [{"alpha": -0.01}],
}
CASES = [
    pytest.param(name, parameters, id=label(name, parameters))
    for name, op in OPS.items()
    if op.definition.is_gradient
    for parameters in parameter_sets(name)[:6] + EXTREME_PARAMETERS.get(name, [])
]


def magnitudes(dtype, *middling):
    info = np.finfo(dtype)
    sizes = np.array([info.smallest_subnormal, info.tiny, *middling, info.max * 0.7], dtype)
    return np.concatenate([sizes, -sizes])


@pytest.mark.parametrize(("name", "parameters"), CASES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_steep_slope_beside_a_small_dy(name, parameters, dtype):
    largest, given = float(np.finfo(dtype).max), rounded_parameters(name, dtype, parameters)
    x = magnitudes(dtype, 1e-20, 0.01, 0.9, 1.5, 89, 100, 180, 710, 1400, 1e20)
    dy = np.append(magnitudes(dtype, 1e-30, 1e-10, 0.25), dtype(0))
    got = OPS[name](dy[:, None], x, **parameters)
    for j, point in enumerate(x.tolist()):
        exact = {key: mp.mpf(float(value)) for key, value in given.items()}
        try:
            slope = FORMULAS[name](Multiprecision, mp.mpf(point), **exact)
        except ZeroDivisionError:
            continue
        for factor, result in zip(dy.tolist(), got[:, j].tolist(), strict=True):
            if mp.isfinite(slope) and abs(factor * slope) < 0.99 * largest:
                assert np.isfinite(result), (factor, point)
            if largest < abs(slope) < mp.inf and 1 < abs(factor * slope) < 0.99 * largest:
                assert abs(result / (factor * slope) - 1) < 8 * np.finfo(dtype).eps, (factor, point)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_huge_factor_makes_up_for_an_exponential_that_underflows(dtype):
    info = np.finfo(dtype)
    huge, t = info.max / 2, np.linspace(0.8, 1.99, 400, dtype=dtype) * -np.log(info.max)
    x = np.exp(t / 3.5)

    def check(got, values, formula):
        exact = [float(mp.mpf(float(huge)) * formula(mp.mpf(float(each)))) for each in values]
        np.testing.assert_allclose(got, exact, 4 * info.eps)

    check(act.exp_bwd(huge, t), t, mp.exp)
    check(act.pow(x, 3.5, alpha=huge), x, lambda each: each**3.5)


@pytest.mark.parametrize("name", ["glu", "swiglu", "geglu"])
def test_a_huge_dy_beside_a_small_up(name):
    gate, largest = np.float32([1.5, 2, 2.5]), np.finfo(np.float32).max
    gradient = getattr(act, f"{name}_bwd")
    expected = gradient(1, gate.astype(float), 1)[0] * float(largest) * np.array([[0], [0.25]])
    np.testing.assert_allclose(
        gradient(largest, gate, np.float32([[0], [0.25]]))[0], expected, 1e-6
    )


def test_the_slopes_terms_may_overflow_where_their_sum_does_not():
    dy, x = np.float32([3e30, -3e30, 1]), np.float32([-2e30, -2e30, -5])
    assert act.prelu_bwd(dy[::-1], x[::-1], 0.5)[1] in (0, -5)  # 5 is lost beside 6e60


@pytest.mark.parametrize("rows", [1, 40])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_softmax_gradients_of_a_huge_dy(rows, dtype):
    top = float(np.finfo(dtype).max)

    def check(op, dy, y, expected):
        got = op(*(np.tile(np.array(each, dtype), (rows, 1)) for each in (dy, y)))
        np.testing.assert_allclose(got / top, np.tile(expected, (rows, 1)), 0, 1e-6)

    check(act.softmax_bwd, [0.9 * top, -0.9 * top], [0.9, 0.1], [0.162, -0.162])
    check(act.softmax_bwd, [top] * 3, [np.nextafter(dtype(1 / 3), 1)] * 3, [0] * 3)
    check(act.log_softmax_bwd, [top, 0.5 * top], np.log([0.5, 0.5]), [0.25, -0.25])


@pytest.mark.parametrize(("dtype", "gap"), [(np.float32, 18), (np.float32, 60), (np.float64, 40)])
@pytest.mark.parametrize("shape", [(2,), (50, 2), (3, 700)])
def test_a_dominant_element_keeps_its_tiny_gradient(dtype, gap, shape):
    x, dy = np.zeros(shape, dtype), np.zeros(shape, dtype)
    x[..., 0], dy[..., 0] = gap, 1
    y = special.softmax(x.astype(float), -1)
    others = y[..., 1:].sum(-1)
    expected = {act.softmax_bwd: -y * y[..., :1], act.log_softmax_bwd: -y}
    expected[act.softmax_bwd][..., 0] = y[..., 0] * others
    expected[act.log_softmax_bwd][..., 0] = others
    for forward, backward in zip((act.softmax, act.log_softmax), expected, strict=True):
        rtol = 20 * np.finfo(dtype).eps * gap
        np.testing.assert_allclose(backward(dy, forward(x)), expected[backward], rtol)
