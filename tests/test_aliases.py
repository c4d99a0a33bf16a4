"""The names that other libraries use, and the gradient of a learned slope."""

import pickle
from math import inf, nan

import numpy as np
import pytest
import scipy.sparse
from numba import njit

import actkern as act
from actkern.kernels import DEFINITIONS
from reference.inputs import FLOAT_TYPES
from tests.harness import assert_same_bits, normal
from tests.optional import da, dd, pd, sparse, torch, xr

# An alias and its keywords, then what they stand for.
MEANINGS = [
    ("sigmoid", {}, "logistic", {}),
    ("silu", {}, "swish", {}),
    ("silu", {"alpha": 1.702}, "swish", {"alpha": 1.702}),
    ("softplus", {}, "soft_relu", {}),
    ("softplus", {"alpha": 2}, "soft_relu", {"alpha": 2}),
    ("log_sigmoid", {}, "soft_relu", {"alpha": -1}),
    ("gelu", {}, "gelu_erf", {}),
    ("gelu", {"approximate": False}, "gelu_erf", {}),
    ("gelu", {"approximate": "tanh"}, "gelu_tanh", {}),
    ("gelu", {"approximate": True}, "gelu_tanh", {}),
    ("leaky_relu", {}, "relu", {"alpha": 0.01}),
    ("leaky_relu", {"alpha": 0.2}, "relu", {"alpha": 0.2}),
    ("prelu", {"alpha": 0.25}, "relu", {"alpha": 0.25}),
    ("relu6", {}, "clip_v2", {"low": 0, "high": 6}),
    ("hardtanh", {}, "clip_v2", {"low": -1, "high": 1}),
    ("hardtanh", {"low": None, "high": 2}, "clip_v2", {"high": 2}),
]
POINTS = np.append(normal(50), np.float32([-inf, -100, -1, -0.0, 0, 1, 6, 100, inf, nan]))
X, DY, ALPHA = normal((6, 5)), normal((6, 5), seed=1), normal(5, seed=2)
TERMS = np.where(X > 0, 0, DY.astype(float) * X)


def test_every_alias_has_its_meaning_here():
    defined = {name for name, definition in DEFINITIONS.items() if definition.is_alias}
    known = {meaning[0] for meaning in MEANINGS}
    assert {name.removesuffix("_bwd") for name in defined} == known


@pytest.mark.parametrize(("alias", "given", "original", "meant"), MEANINGS)
def test_an_alias_gives_the_same_bits(alias, given, original, meant):
    directions = {"": [POINTS], "_bwd": [POINTS[::-1], POINTS]}
    for suffix, operands in directions.items():
        if alias + suffix != "prelu_bwd":
            expected = getattr(act, original + suffix)(*operands, **meant)
            op = getattr(act, alias + suffix)
            assert_same_bits(op(*operands, **given), expected)
            assert op.__name__ == alias + suffix
            assert pickle.loads(pickle.dumps(op)) is op


def test_the_slope_and_the_bounds_are_positional():
    assert act.leaky_relu([-2.0], 0.5) == act.leaky_relu_bwd(-2.0, [-1.0], 0.5) == -1
    assert_same_bits(act.prelu(X, ALPHA.astype(float)), np.where(X > 0, X, ALPHA * X))
    assert_same_bits(act.hardtanh(X, -2, 0.5), X.clip(-2, 0.5))


def test_integers_stay_integers_only_in_the_clips():
    x = np.int8([-100, 3, 100])
    assert_same_bits(act.relu6(x), np.int8([0, 3, 6]))
    assert_same_bits(act.hardtanh(x.view(np.uint8)), np.uint8([1, 1, 1]))
    assert_same_bits(act.leaky_relu(x, 0.5), np.float32([-50, 3, 100]))


@pytest.mark.cpu_only
def test_ufunc_and_njit():
    assert_same_bits(act.relu6.ufunc(4 * X), (4 * X).clip(0, 6))

    @njit
    def several(x):
        return act.relu6(x), act.leaky_relu(x), act.gelu(x, approximate="tanh")

    assert several(-2.0) == (0, -0.02, act.gelu_tanh(-2.0))


def test_errors_name_the_alias():
    with pytest.raises(TypeError, match=r"^sigmoid: x has type complex128"):
        act.sigmoid(1j)
    with pytest.raises(ValueError, match=r"^softplus: alpha must not be 0"):
        act.softplus(X, alpha=0)
    with pytest.raises(TypeError, match=r"^log_sigmoid: there is no keyword 'alpha'; it takes out"):
        act.log_sigmoid(X, alpha=2)
    with pytest.raises(ValueError, match=r"^gelu_bwd: approximate='erf' is not one of"):
        act.gelu_bwd(X, X, approximate="erf")
    with pytest.raises(ValueError, match=r"^prelu_bwd: these shapes .* alpha \(6,\)"):
        act.prelu_bwd(DY, X, np.ones(6))
    with pytest.raises(TypeError, match=r"^prelu_bwd: it takes a DataArray"):
        act.prelu_bwd(1, xr.Dataset({"x": ("i", ALPHA)}), 0.5)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((), (0, 1, 2)), ((5,), (0, 1)), ((40, 1), (0, 2)), ((1, 1, 1), (0, 1, 2)), ((3, 40, 5), ())],
)
def test_prelu_bwd_sums_to_the_shape_of_alpha(shape, axes):
    x, dy, alpha = normal((3, 40, 5)), normal((40, 5), seed=1), normal(shape, np.float64, seed=2)
    dx, d_alpha = act.prelu_bwd(dy, x, alpha)
    assert_same_bits(dx, np.where(x > 0, dy, alpha.astype(np.float32) * dy))
    expected = np.where(x > 0, 0, dy * x.astype(float)).sum(axes).reshape(shape).astype(np.float32)
    np.testing.assert_allclose(d_alpha, expected, rtol=2e-7, strict=True)


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_the_sum_for_the_slope_is_rounded_once(dtype):
    x = np.full(4097, -1, dtype)
    x[:3] = -60000, -60000, 5
    dy = np.ones_like(x)
    dy[:2] = 8, -8
    assert_same_bits(act.prelu_bwd(dy, x, 0.5)[1], np.array(-4094).astype(dtype))


def test_prelu_bwd_at_special_values():
    dx, d_alpha = act.prelu_bwd([inf, 2, 2, 2], [1, 0, -inf, nan], np.full(4, 0.5))
    assert_same_bits([dx, d_alpha], [[inf, 1, 1, nan], [0, 0, -inf, nan]])
    assert act.prelu_bwd(2, -3, 0.5) == (1, -6)
    assert_same_bits(act.prelu_bwd(1, np.empty((0, 5), np.float32), ALPHA)[1], 0 * abs(ALPHA))


@pytest.mark.parametrize(
    "wrap",
    [
        pd.DataFrame,
        xr.DataArray,
        np.ma.MaskedArray,
        torch.from_numpy,
        pytest.param(lambda x: da.from_array(x, 2), marks=pytest.mark.cpu_only),
    ],
)
def test_prelu_bwd_on_containers(wrap):
    dx, d_alpha = act.prelu_bwd(wrap(DY), wrap(X), ALPHA)
    assert type(dx) is type(wrap(X))
    assert isinstance(d_alpha, da.Array) == isinstance(dx, da.Array)
    assert_same_bits(dx, np.where(X > 0, DY, ALPHA * DY))
    np.testing.assert_allclose(
        np.asarray(d_alpha), np.float32(TERMS.sum(0)), atol=1e-5, strict=True
    )


def test_a_labelled_slope_gets_a_labelled_gradient():
    x, dy = (xr.DataArray(array.T, dims=["channel", "row"]) for array in (X, DY))
    alpha = xr.DataArray(ALPHA, {"channel": [*"abcde"]})
    xr.testing.assert_allclose(act.prelu_bwd(dy, x, alpha)[1], alpha.copy(data=TERMS.sum(0)))
    x = pd.Series([-2.0, 3.0], ["a", "b"])
    pd.testing.assert_series_equal(act.prelu_bwd(1, x, x * 0)[1], x.clip(upper=0))


@pytest.mark.parametrize(
    "x",
    [
        np.ma.masked_invalid(np.float32([-1, nan, -2, 5])),
        pd.Series([-1, None, -2, 5], dtype="Float32"),
        pd.Series([-1, None, -2, 5], dtype="float[pyarrow]"),
        scipy.sparse.csr_array(np.float32([[-1, 0], [-2, 5]])),
        pytest.param(sparse.COO(np.float32([-1, 0, -2, 5])), marks=pytest.mark.cpu_only),
        pytest.param(
            dd.from_pandas(pd.Series([-1, 0, -2, 5], dtype="f4"), 2), marks=pytest.mark.cpu_only
        ),
    ],
    ids=["masked", "nullable", "arrow", "scipy", "pydata", "dask"],
)
def test_what_is_not_there_adds_nothing_to_the_slope(x):
    d_alpha = act.prelu_bwd(2, x, 0.5)[1]
    assert (d_alpha.dtype, float(d_alpha)) == (np.float32, -6)
