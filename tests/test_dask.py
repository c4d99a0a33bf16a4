"""Dask collections stay lazy, and run in worker processes."""

import numpy as np
import pytest
from scipy import special

import actkern as act
from tests.cluster import local_client
from tests.harness import assert_same_bits, normal
from tests.optional import da, dask, dd, pd, xr

X, DY = normal((40, 30)), normal((40, 30), seed=1)


@pytest.fixture(scope="module")
def client():
    with local_client(workers=2) as client:
        yield client


def test_a_call_computes_nothing():
    def refuse(*arguments, **keywords):
        raise AssertionError("computed")

    x = da.from_array(X, (16, 16))
    with dask.config.set(scheduler=refuse):
        y = act.soft_relu_bwd(x, act.tanh(x), alpha=x, where=x > 0)
    assert (type(y), y.dtype, y.chunks) == (da.Array, np.float32, x.chunks)


def test_only_equal_calls_share_a_key():
    x = da.from_array(X, 20)
    calls = [
        lambda: act.relu(x),
        lambda: act.relu(x, alpha=0.0),
        lambda: act.relu(x, alpha=0.5),
        lambda: act.relu(x, dtype=np.float64),
        lambda: act.eltwise("relu", x, scale=2),
        lambda: act.clip(x, 1, x),
        lambda: act.clip(x, x, 1),
    ]
    names = [call().name for call in calls]
    assert names == [call().name for call in calls]
    assert len(set(names)) == len(calls)


@pytest.mark.parametrize(
    "alpha", [np.array(2.0), np.full(30, 2.0), da.full(30, 2.0), da.ones(2).sum()]
)
def test_an_array_parameter_that_may_not_be_zero(alpha):
    y = act.soft_relu(da.from_array(X, 20), alpha=alpha).compute(scheduler="sync")
    np.testing.assert_allclose(y, np.logaddexp(0, 2 * X) / 2, rtol=1e-6, strict=True)


def test_errors_come_at_once_and_say_why():
    x = da.from_array(X, 20)
    with pytest.raises(ValueError, match="soft_relu: alpha must not be 0"):
        act.soft_relu(x, alpha=0)
    with pytest.raises(TypeError, match="tanh: x has type complex64"):
        act.tanh(x.astype(np.complex64))


def test_out_and_where():
    x, out = da.from_array(X, 20), da.ones(X.shape, chunks=20, dtype=np.float32)
    act.square(x, out, where=x > 0)
    assert_same_bits(out.compute(scheduler="sync"), np.where(X > 0, X * X, 1))


def test_masked_chunks():
    y = act.square(da.ma.masked_less(da.from_array(X, 20), 0)).compute(scheduler="sync")
    assert_same_bits(y.filled(-1), np.where(X < 0, -1, X * X))


def test_arrays_on_a_cluster(client):
    x, dy, alpha = da.from_array(X, (16, 16)), da.from_array(DY, (10, 30)), normal(30, seed=2)
    lazy = [
        act.logistic(x),
        act.relu_bwd(dy, x, alpha=alpha),
        act.eltwise("square", x, scale=2),
        act.square(x, where=x > 0),
        act.relu(x.astype(np.int32)),
        x.map_blocks(act.square),
        act.square(xr.DataArray(x)).data,
    ]
    logistic, gradient, scaled, masked, integers, *squares = client.compute(lazy, sync=True)
    np.testing.assert_allclose(logistic, special.expit(X), rtol=1e-6, strict=True)
    assert_same_bits(gradient, np.where(X > 0, DY, DY * alpha))
    assert_same_bits(scaled, X * X * 2)
    assert_same_bits(masked, np.where(X > 0, X * X, 0))
    assert_same_bits(integers, np.maximum(X.astype(np.int32), 0))
    assert_same_bits(squares, [X * X] * 2)


def test_frames_on_a_cluster(client):
    frame = pd.DataFrame({"single": X[:, 0], "double": X[:, 1].astype(float)})
    lazy = dd.from_pandas(frame, npartitions=3)
    for y in (act.square(lazy), act.exp_bwd_use_dst(lazy, lazy)):
        assert isinstance(y, dd.DataFrame)
        pd.testing.assert_frame_equal(client.compute(y, sync=True), frame * frame)
