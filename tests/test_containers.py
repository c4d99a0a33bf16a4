"""Other libraries' arrays keep their class, labels, masks and types."""

import numpy as np
import pytest

import actkern as act
from tests.harness import assert_same_bits, normal, run_python
from tests.optional import pd, pl, polars_testing, sparse, torch, xr

X = np.float32([-2, 0, 3])


def series(values, dtype="float32"):
    return pd.Series(values, ["a", "b", "c"], dtype, name="signal")


def frame(values, dtypes):
    """A column of each type, with a gap in those that can hold one."""
    columns = {}
    for name, dtype in dtypes.items():
        first, middle, last = values
        nullable = not isinstance(pd.api.types.pandas_dtype(dtype), np.dtype)
        columns[name] = series([first, None if nullable else middle, last], dtype)
    return pd.DataFrame(columns).rename_axis(index="rows", columns="columns")


FLOAT_OF = {
    "float32": "float32",
    "float64": "float64",
    "int16": "float32",
    "Float32": "Float32",
    "Int64": "Float64",
    "float32[pyarrow]": "float32[pyarrow]",
    "int16[pyarrow]": "float32[pyarrow]",
}
MIXED = {dtype: dtype for dtype in FLOAT_OF}


def test_series_keep_their_labels():
    x = series(X)
    pd.testing.assert_series_equal(act.relu(x, alpha=0.5), series([-1, 0, 3]))
    pd.testing.assert_series_equal(act.relu_bwd(2, x), series([0, 0, 2]))
    pd.testing.assert_series_equal(act.eltwise("relu", x, scale=2), series([0, 0, 6]))
    pd.testing.assert_series_equal(act.square(x, where=x > 0), series([0, 0, 9]))
    pd.testing.assert_series_equal(act.square(x, dtype=np.float64), series([4, 0, 9], "float64"))
    pd.testing.assert_series_equal(act.clip(x, [0, 1, 0], 2), series([0, 1, 2]))


def test_pandas_does_not_answer_pow_and_abs_itself():
    pd.testing.assert_series_equal(act.pow(series(X), 2, alpha=3), series([12, 0, 27]))
    pd.testing.assert_series_equal(act.abs(series([True, False, True], bool)), series([1, 0, 1]))


def test_series_align_by_label():
    pd.testing.assert_series_equal(
        act.relu_bwd(series([1, 2, 4])[::-1], series(X)), series([0, 0, 4])
    )


def test_series_in_place():
    x = series(X)
    act.square(x, out=x)
    pd.testing.assert_series_equal(x, series([4, 0, 9]))


def test_each_column_keeps_its_type_and_its_gaps():
    x = frame([-2, 0, 3], MIXED)
    pd.testing.assert_frame_equal(act.relu(x), frame([0, 0, 3], MIXED))
    pd.testing.assert_frame_equal(act.relu(x, alpha=0.5), frame([-1, 0, 3], FLOAT_OF))
    pd.testing.assert_frame_equal(act.relu_bwd(x, x), frame([0, 0, 3], FLOAT_OF))
    pd.testing.assert_frame_equal(act.relu_bwd(2, x), frame([0, 0, 2], FLOAT_OF))
    pd.testing.assert_frame_equal(act.relu(x, alpha=np.full(7, 2.0)), frame([-4, 0, 3], FLOAT_OF))
    pd.testing.assert_frame_equal(
        act.square(x, where=np.array([[False], [True], [True]])), frame([0, 0, 9], MIXED)
    )
    pd.testing.assert_frame_equal(x, frame([-2, 0, 3], MIXED))


def test_a_keyword_does_not_merge_the_columns():
    x = frame([-2, 0, 3], MIXED)
    pd.testing.assert_frame_equal(act.relu(x, target="cpu"), frame([0, 0, 3], MIXED))


def test_frames_align_by_label_and_may_repeat_one():
    x = pd.DataFrame({"u": X, "v": -X})
    pd.testing.assert_frame_equal(act.exp_bwd_use_dst(x.iloc[::-1, ::-1], x), x * x)
    x.columns = ["u", "u"]
    pd.testing.assert_frame_equal(act.exp_bwd_use_dst(x, x), x * x)


def test_a_parameter_must_fit_the_frame():
    with pytest.raises(ValueError, match=r"relu: .*\(2,\).*broadcast"):
        act.relu(frame([-2, 0, 3], MIXED), alpha=np.ones(2))


@pytest.mark.parametrize("dtype", ["Float32", "float32[pyarrow]"])
def test_a_gap_survives_an_op_that_would_drop_a_nan(dtype):
    gap = series([1, None, 1], dtype)
    pd.testing.assert_series_equal(act.relu_bwd(gap, series(X)), series([0, None, 1], dtype))
    pd.testing.assert_series_equal(act.pow(gap, 0), gap)


def test_arrow_integers_and_bools_with_gaps():
    large = series([2**62 + 1, None, -1], "int64[pyarrow]")
    pd.testing.assert_series_equal(act.abs(large), large.abs())
    flags = series([True, None, False], "bool[pyarrow]")
    pd.testing.assert_series_equal(act.abs(flags), series([1, None, 0], "float32[pyarrow]"))


@pytest.mark.parametrize("dtype", ["object", "string", "string[pyarrow]"])
def test_a_text_column_is_refused(dtype):
    with pytest.raises(TypeError, match=r"relu: x has type .*float32"):
        act.relu(series(list("xyz"), dtype))


def test_xarray_keeps_coordinates_and_broadcasts_by_name():
    x = xr.DataArray(X, {"time": [1, 2, 3]}, name="signal")
    alpha = xr.DataArray(np.float32([0.5, 2]), {"channel": ["u", "v"]}, name="signal")
    xr.testing.assert_identical(act.relu(x, alpha=alpha), x.where(x > 0, x * alpha))
    xr.testing.assert_identical(act.exp_bwd_use_dst(x, x[::-1]), x * x)
    xr.testing.assert_identical(act.square(x.to_dataset()), (x * x).to_dataset())
    xr.testing.assert_identical(act.square(x, where=x > 0), (x * x).where(x > 0, 0))
    assert act.square(x).dtype == np.float32


@pytest.mark.parametrize("wrap", [xr.DataArray, pd.Series, torch.tensor])
def test_a_container_as_the_mask_for_a_plain_out(wrap):
    out = np.ones(3, np.float32)
    act.square(wrap(X), out, where=wrap(X > 0))
    assert out.tolist() == [1, 1, 9]


def test_masked_arrays_join_their_masks():
    x = np.ma.array(X, mask=[False, True, False], fill_value=7)
    dy = np.ma.array(X, mask=[True, False, False])
    y = act.square(x)
    assert (y.tolist(), y.dtype, y.fill_value) == ([4, None, 9], np.float32, 7)
    assert act.relu_bwd(dy, x).tolist() == [None, None, 3]
    assert act.relu(X, alpha=dy).tolist() == [None, 0, 3]
    assert act.relu_bwd(np.ones((2, 1)), x).tolist() == [[0, None, 1]] * 2
    assert act.square(x[1]) is np.ma.masked
    y[0] = np.ma.masked
    assert x.tolist() == [-2, None, 3]


def test_a_masked_out_takes_the_mask():
    x, out = np.ma.array(X, mask=[False, True, False], copy=True), np.ma.masked_all(3, np.float32)
    assert act.square(x, out) is out and act.square(x, x) is x
    assert out.tolist() == x.tolist() == [4, None, 9]


def test_a_subclass_is_kept():
    class Tagged(np.ndarray):
        def __array_finalize__(self, source):
            self.tag = getattr(source, "tag", None)

    x = X.view(Tagged)
    x.tag = "volts"
    act.square(X)
    y = act.square(x)
    assert (type(y), y.tag, y.tolist()) == (Tagged, "volts", [4, 0, 9])


def test_an_object_that_opts_out_of_ufuncs_is_refused():
    class Aloof:
        __array_ufunc__ = None

    with pytest.raises(TypeError, match=r"square: Aloof .*NumPy"):
        act.square(Aloof())


def test_pydata_sparse_stays_sparse():
    # Built from its parts, because the library's conversions take seconds to compile.
    x = sparse.COO(np.array([[0, 2]]), X[::2], (3,), has_duplicates=False, sorted=True)
    for got, expected in [
        (act.relu(x), [0, 0, 3]),
        (act.linear(x, beta=1), [-1, 1, 4]),
        (act.relu_bwd(2, x), [0, 0, 2]),
    ]:
        assert type(got) is sparse.COO and got.nnz <= 2
        assert_same_bits(got.todense(), np.float32(expected))


@pytest.mark.parametrize("wrap", [pd.Series, pd.DataFrame, xr.DataArray, np.ma.array, torch.tensor])
def test_containers_give_the_bits_of_a_plain_array(wrap):
    x = normal(1000)
    assert_same_bits(np.asarray(act.gelu_erf(wrap(x))).ravel(), act.gelu_erf(x))


@pytest.mark.parametrize("name", ["sqrt", "log", "log1p", "tanh"])
def test_a_masked_array_gets_the_mask_that_numpy_gives_it(name):
    x = np.ma.array([-2.0, 0, 4, 16, np.nan, 0.5], mask=[0, 0, 0, 1, 0, 0])
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x)
    for got in (getattr(act, name)(x), getattr(act, name)(own := x.copy(), own)):
        assert got.mask.tolist() == expected.mask.tolist()
        np.testing.assert_allclose(got.filled(7), expected.filled(7), 1e-14)
    assert x.mask.sum() == 1


def test_where_leaves_the_rest_of_a_masked_out_as_it_was():
    out = np.ma.array([5.0, 6, 7], mask=[True, True, False])
    act.sqrt(np.ma.array([4.0, 9, -1]), out=out, where=[False, True, False])
    assert (out.tolist(), out.data[0]) == ([None, 3, 7], 5)


def test_where_beside_a_table_as_out():
    for mask in (X > 0, series(X > 0, bool)[::-1]):
        out = series([7, 7, 7])
        assert act.square(series(X), out=out, where=mask) is out
        pd.testing.assert_series_equal(out, series([7, 7, 9]))
    out = pd.DataFrame(np.full((3, 2), 7.0))
    act.square(pd.DataFrame(np.full((3, 2), 2.0)), out=out, where=[False, True])
    assert out.to_numpy().tolist() == [[7, 4]] * 3


def test_where_matches_by_label():
    x = xr.DataArray([[1, -2], [3, 4]], dims=["a", "b"])
    xr.testing.assert_identical(act.where((x > 0).T, x, 0).transpose(*x.dims), x.where(x > 0, 0))
    pd.testing.assert_series_equal(
        act.where((series(X) > 0)[::-1], series(X), 9), series([9, 9, 3])
    )


def test_polars_keeps_its_names_types_and_gaps():
    x = pl.Series("signal", [-2, None, 3], pl.Int16)
    polars_testing.assert_series_equal(act.relu(x), pl.Series("signal", [0, None, 3], pl.Int16))
    expected = pl.Series("signal", [-1, None, 3], pl.Float32)
    polars_testing.assert_series_equal(act.relu(x, alpha=0.5), expected)
    table = pl.DataFrame([x, pl.Series("up", [2, 2, None], pl.Float32)])
    polars_testing.assert_series_equal(
        table.select(act.relu(pl.col("signal"), alpha=0.5)).to_series(), expected
    )
    product = table.lazy().select(act.exp_bwd_use_dst(pl.col("signal"), pl.col("up")))
    assert product.collect_schema().dtypes() == [pl.Float32]
    assert product.collect().to_series().to_list() == [-4, None, None]
    assert act.glu_bwd(1, x * 0, 4)[0].to_list() == [1, None, 1]
    assert act.abs(pl.Series([True, False])).to_list() == [1, 0]
    with pytest.raises(TypeError, match="tanh: x has type datetime64"):
        act.tanh(pl.Series([1], dtype=pl.Date))


def test_jax_arrays_on_the_cpu():
    code = """
        import jax, jax.numpy as jnp
        x = jnp.array([[0.0, 1.0], [2.0, 2.0]])
        results = act.square(x), act.softmax(x)[1], act.tril(x), act.glu_bwd(x, x * 0, 4)[0]
        print(all(isinstance(r, jax.Array) for r in results), [r.sum().item() for r in results])
    """
    assert run_python(code) == "True [9.0, 1.0, 4.0, 5.0]"


def test_apply_is_one_call_and_keeps_its_arguments(monkeypatch):
    x, calls, run = series(X), [], act.relu.run
    monkeypatch.setattr(act.relu, "run", lambda *a, **k: calls.append(1) or run(*a, **k))
    pd.testing.assert_series_equal(x.apply(act.relu, alpha=0.5), series([-1, 0, 3]))
    assert len(calls) == 1
    table = x.to_frame()
    pd.testing.assert_frame_equal(table.apply(act.relu), series([0, 0, 3]).to_frame())
    pd.testing.assert_frame_equal(table.apply(act.relu, alpha=0.5), series([-1, 0, 3]).to_frame())
    pd.testing.assert_frame_equal(
        table.apply(act.clip, args=(-1, 1)), series([-1, 0, 1]).to_frame()
    )
    pd.testing.assert_frame_equal(
        table.transform(act.relu, alpha=0.5), series([-1, 0, 3]).to_frame()
    )


def test_a_wide_table_of_interleaved_types():
    types = ["f4", "f8", "Float32", "i2"] * 5
    x = pd.DataFrame(normal((3, 20)).round()).astype(dict(enumerate(types)))
    expected = (x * x).astype(dict.fromkeys(range(3, 20, 4), "f4"))
    pd.testing.assert_frame_equal(act.exp_bwd_use_dst(x, x), expected)
