"""softmax and its gradient keep another library's class, labels, masks, types and laziness."""

import numpy as np
import pytest
from scipy import special

import actkern as act
from reference.softmax import assert_backward, assert_forward
from tests.harness import assert_same_bits, normal
from tests.optional import da, dask, dd, pd, sparse, torch, xr

X, DY, MASK = normal((6, 5)), normal((6, 5), seed=1), normal((6, 5), seed=2) > -1
Y = np.exp(X) / np.exp(X).sum(-1, keepdims=True)
LABELS = {"index": [*"uvwxyz"], "columns": [*"abcde"]}


def refusing_to_compute():
    def refuse(*arguments, **keywords):
        raise AssertionError("computed")

    return dask.config.set(scheduler=refuse)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_a_frame_keeps_its_labels(axis):
    frame = pd.DataFrame(X, **LABELS)
    frame.attrs["unit"] = "logit"
    y = act.softmax(frame, axis, where=pd.DataFrame(MASK, **LABELS).iloc[::-1, ::-1])
    assert_forward("softmax", y, X, axis, where=MASK)
    pd.testing.assert_frame_equal(y, pd.DataFrame(y.to_numpy(np.float32), **LABELS))
    assert y.attrs == {"unit": "logit"}


def test_a_gradient_has_the_labels_of_y():
    dx = act.softmax_bwd(pd.DataFrame(DY, **LABELS).iloc[::-1], pd.DataFrame(Y, **LABELS))
    assert [*dx.index] == LABELS["index"]
    assert_backward("softmax_bwd", dx, DY, Y)


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("Float32", "Float32"),
        ("Int16", "Float32"),
        ("boolean", "Float32"),
        ("float[pyarrow]", "float[pyarrow]"),
        ("int64[pyarrow]", "double[pyarrow]"),
    ],
)
def test_a_missing_value_takes_no_part_and_stays_missing(given, kept):
    labels = {"index": [*"abc"], "name": "score"}
    y = act.softmax(pd.Series([1, None, 1], dtype=given, **labels))
    pd.testing.assert_series_equal(y, pd.Series([0.5, None, 0.5], dtype=kept, **labels))
    dx = act.softmax_bwd(pd.Series([1, 1, 0], dtype=given, **labels), y)
    pd.testing.assert_series_equal(dx, pd.Series([0.25, None, -0.25], dtype=kept, **labels))


def test_mixed_columns_keep_their_types():
    types = {"a": "float32", "b": "Float64", "c": "float[pyarrow]", "d": "float64"}

    def frame(rows):
        return pd.DataFrame(rows, columns=[*types], dtype=object).astype(types)

    x = frame([[3, 3, 3, 3], [1, None, None, 1]])
    pd.testing.assert_frame_equal(act.softmax(x), frame([[0.25] * 4, [0.5, None, None, 0.5]]))
    assert [*act.softmax(x, dtype="f4").dtypes] == ["float32", "Float32", types["c"], "float32"]


def test_nan_in_a_numpy_column_is_a_value():
    x = pd.DataFrame({"a": [np.nan, 0.0], "b": pd.array([0.0, 0.0], "Float64")})
    np.testing.assert_array_equal(act.softmax(x).to_numpy(float), [[np.nan] * 2, [0.5] * 2])


@pytest.mark.parametrize(
    ("settings", "kind", "message"),
    [
        ({"x": pd.Series(["a", "b"])}, TypeError, "x has type object"),
        ({"where": pd.DataFrame(MASK)}, ValueError, "the tables must have the same labels"),
        ({"where": pd.Series(MASK[0])}, TypeError, "a Series cannot go with a DataFrame"),
        ({"where": np.stack([MASK] * 2)}, ValueError, "shape .* must broadcast to the table's"),
        ({"out": np.empty_like(X)}, TypeError, "with a DataFrame, out must be None"),
        ({"x": xr.DataArray(X), "axis": "time"}, ValueError, "axis='time' is not one of"),
        ({"x": np.ma.array(X), "where": X}, TypeError, "where has type float32"),
        ({"x": np.ma.array(X), "where": MASK.T}, ValueError, "these shapes must broadcast"),
        ({"x": sparse.COO(X)}, TypeError, "it takes dense arrays"),
        ({"x": da.ones(3), "axis": 1}, ValueError, "axis 1 is out of bounds"),
        ({"x": da.ones(3), "where": da.ones(3)}, TypeError, "where has type float64"),
        ({"x": da.ones(3), "where": MASK}, ValueError, "these shapes must broadcast"),
    ],
)
def test_errors(settings, kind, message):
    with pytest.raises(kind, match=f"^softmax: {message}"):
        act.softmax(**{"x": pd.DataFrame(X, **LABELS)} | settings)


def test_xarray_matches_dimensions_by_name():
    x = xr.DataArray(X, {"row": [*"uvwxyz"]}, ("row", "kind"), "score", {"unit": "logit"})
    y = act.softmax(x, "row", where=xr.DataArray(MASK.T, dims=("kind", "row")))
    xr.testing.assert_identical(y, x.copy(data=y.data))
    assert_forward("softmax", y, X, 0, where=MASK)

    masks = np.stack([MASK[0], ~MASK[0]])
    y = act.softmax(x, 1, where=xr.DataArray(masks, dims=("trial", "kind")))
    assert y.dims == ("trial", "row", "kind")
    assert_forward("softmax", y, X, where=masks[:, None])

    dx = act.softmax_bwd(xr.DataArray(DY.T, dims=("kind", "row")), x.copy(data=Y))
    assert_backward("softmax_bwd", dx, DY, Y)


def test_each_variable_of_a_dataset():
    x = xr.Dataset({"a": (("row", "kind"), X), "b": ("row", X[:, 0])}, attrs={"unit": "logit"})
    y = act.log_softmax(x, "row")
    assert y.attrs == x.attrs
    assert_forward("log_softmax", y.a, X, 0)
    assert_forward("log_softmax", y.b, X[:, 0])


def test_masked_arrays():
    x = np.ma.MaskedArray(np.where(MASK, X, np.nan), ~MASK)
    y = act.softmax(x)
    assert_forward("softmax", y.data, X, where=MASK)
    assert (y.mask == ~MASK).all() and not np.shares_memory(y.mask, x.mask)

    dx = act.softmax_bwd(np.ma.MaskedArray(DY, ~MASK), Y)
    assert_backward("softmax_bwd", dx.data, DY, Y * MASK)
    assert dx.dtype == np.float32 and (dx.mask == ~MASK).all()

    out = np.ma.zeros(X.shape, np.float32)
    assert act.softmax(x, out=out) is out
    assert_same_bits(out.filled(-1), y.filled(-1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_tensors(dtype):
    x, mask = torch.from_numpy(X).to(dtype), torch.from_numpy(MASK)
    expected = torch.softmax(x.double().masked_fill(~mask, -np.inf), -1).to(dtype)
    torch.testing.assert_close(act.softmax(x, where=mask), expected)
    out = torch.empty_like(x)
    assert act.softmax(x, where=mask, out=out) is out
    torch.testing.assert_close(out, expected)


@pytest.mark.cpu_only
@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize(
    "settings", [{}, {"causal": "lower_right"}, {"where": MASK[0], "scale": -2}, {"where": False}]
)
def test_dask_arrays_stay_lazy(axis, settings):
    with refusing_to_compute():
        y = act.softmax(da.from_array(X, 2), axis, **settings)
        dx = act.softmax_bwd(da.from_array(DY, 3), y, axis)
    assert (type(y), y.dtype, dx.dtype) == (da.Array, np.float32, np.float32)
    y, dx = dask.compute(y, dx, scheduler="sync")
    assert_forward("softmax", y, X, axis, **settings)
    assert_backward("softmax_bwd", dx, DY, y, axis)


@pytest.mark.cpu_only
def test_dask_chunks_stay_small_and_only_equal_calls_share_a_key():
    x = da.ones((10**5, 10**5), chunks=4000, dtype=np.float32)
    assert np.prod(act.softmax(x).chunksize) <= 4 * 4000**2
    x = da.from_array(X, (2, 5))
    assert act.softmax(x).chunks == x.chunks
    calls = [act.softmax(x), act.softmax(x), act.log_softmax(x), act.softmax(x, scale=2)]
    assert len({y.name for y in calls}) == 3


@pytest.mark.cpu_only
@pytest.mark.parametrize("settings", [{"axis": 0}, {"axis": 1}, {"causal": "lower_right"}])
def test_dask_inside_other_containers(settings):
    with refusing_to_compute():
        labelled = act.softmax(xr.DataArray(da.from_array(X, 2)), **settings)
        frame = act.softmax(dd.from_pandas(pd.DataFrame(X), npartitions=3), **settings)
        masked = act.softmax(da.ma.masked_array(da.from_array(X, 2), ~MASK), **settings)
    assert isinstance(labelled.data, da.Array) and isinstance(frame, dd.DataFrame)
    for y in (labelled, frame):
        assert_forward("softmax", y.compute(scheduler="sync"), X, **settings)
    assert_forward("softmax", masked.compute(scheduler="sync").filled(0), X, where=MASK, **settings)


def test_a_sparse_column_stays_one():
    x = pd.Series(pd.arrays.SparseArray([-3.0, 2, -3], fill_value=-3.0))
    y = act.softmax(x)
    assert isinstance(y.dtype, pd.SparseDtype)
    np.testing.assert_allclose(y, special.softmax([-3.0, 2, -3]), 1e-14)


@pytest.mark.parametrize("axis", [None, (1, 0)])
@pytest.mark.parametrize("wrap", [pd.DataFrame, xr.DataArray, np.ma.array, torch.tensor, da.array])
def test_several_axes_as_one(wrap, axis):
    x = da.from_array(X, 2) if wrap is da.array else wrap(X)
    np.testing.assert_allclose(np.asarray(act.softmax(x, axis)), special.softmax(X), 1e-5)
