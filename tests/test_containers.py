"""Other libraries' arrays keep their class, labels, masks and types."""

import numpy as np
import pandas as pd
import pytest
import sparse
import torch
import xarray as xr
from pandas.testing import assert_frame_equal, assert_series_equal

import actkern as act
from tests.harness import assert_same_bits, normal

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
    assert_series_equal(act.relu(x, alpha=0.5), series([-1, 0, 3]))
    assert_series_equal(act.relu_bwd(2, x), series([0, 0, 2]))
    assert_series_equal(act.eltwise("relu", x, scale=2), series([0, 0, 6]))
    assert_series_equal(act.square(x, where=x > 0), series([0, 0, 9]))
    assert_series_equal(act.square(x, dtype=np.float64), series([4, 0, 9], "float64"))
    assert_series_equal(act.clip(x, [0, 1, 0], 2), series([0, 1, 2]))


def test_pandas_does_not_answer_pow_and_abs_itself():
    assert_series_equal(act.pow(series(X), 2, alpha=3), series([12, 0, 27]))
    assert_series_equal(act.abs(series([True, False, True], bool)), series([1, 0, 1]))


def test_series_align_by_label():
    assert_series_equal(act.relu_bwd(series([1, 2, 4])[::-1], series(X)), series([0, 0, 4]))


def test_series_in_place():
    x = series(X)
    act.square(x, out=x)
    assert_series_equal(x, series([4, 0, 9]))


def test_each_column_keeps_its_type_and_its_gaps():
    x = frame([-2, 0, 3], MIXED)
    assert_frame_equal(act.relu(x), frame([0, 0, 3], MIXED))
    assert_frame_equal(act.relu(x, alpha=0.5), frame([-1, 0, 3], FLOAT_OF))
    assert_frame_equal(act.relu_bwd(x, x), frame([0, 0, 3], FLOAT_OF))
    assert_frame_equal(act.relu_bwd(2, x), frame([0, 0, 2], FLOAT_OF))
    assert_frame_equal(act.relu(x, alpha=np.full(7, 2.0)), frame([-4, 0, 3], FLOAT_OF))
    assert_frame_equal(
        act.square(x, where=np.array([[False], [True], [True]])), frame([0, 0, 9], MIXED)
    )
    assert_frame_equal(x, frame([-2, 0, 3], MIXED))


def test_a_keyword_does_not_merge_the_columns():
    x = frame([-2, 0, 3], MIXED)
    assert_frame_equal(act.relu(x, target="cpu"), frame([0, 0, 3], MIXED))


def test_frames_align_by_label_and_may_repeat_one():
    x = pd.DataFrame({"u": X, "v": -X})
    assert_frame_equal(act.exp_bwd_use_dst(x.iloc[::-1, ::-1], x), x * x)
    x.columns = ["u", "u"]
    assert_frame_equal(act.exp_bwd_use_dst(x, x), x * x)


def test_a_parameter_must_fit_the_frame():
    with pytest.raises(ValueError, match=r"relu: .*\(2,\).*broadcast"):
        act.relu(frame([-2, 0, 3], MIXED), alpha=np.ones(2))


@pytest.mark.parametrize("dtype", ["Float32", "float32[pyarrow]"])
def test_a_gap_survives_an_op_that_would_drop_a_nan(dtype):
    gap = series([1, None, 1], dtype)
    assert_series_equal(act.relu_bwd(gap, series(X)), series([0, None, 1], dtype))
    assert_series_equal(act.pow(gap, 0), gap)


def test_arrow_integers_and_bools_with_gaps():
    large = series([2**62 + 1, None, -1], "int64[pyarrow]")
    assert_series_equal(act.abs(large), large.abs())
    flags = series([True, None, False], "bool[pyarrow]")
    assert_series_equal(act.abs(flags), series([1, None, 0], "float32[pyarrow]"))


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


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_tensors_give_tensors(dtype):
    x = torch.from_numpy(normal((5, 60))).to(dtype)
    for view in (x, x.T, x[:, ::2], x[0, 0], x[:0], x[0].expand(3, 60)):
        torch.testing.assert_close(act.square(view), view * view, rtol=0, atol=0)
        torch.testing.assert_close(act.exp_bwd_use_dst(view, view), view * view, rtol=0, atol=0)


def test_tensors_as_out_parameter_and_type():
    x = torch.tensor(X)
    torch.testing.assert_close(act.relu(x, alpha=x), torch.tensor([4.0, 0, 3]))
    torch.testing.assert_close(act.square(x, dtype=torch.float64), x.double() ** 2)
    assert act.square(x, x) is x and x.tolist() == [4, 0, 9]


def test_a_lazily_negated_tensor():
    x = torch.complex(torch.zeros(3), torch.tensor(X)).conj().imag
    assert act.relu(x).tolist() == [2, 0, 0]
    with pytest.raises(ValueError, match=r"relu: out .*resolve_neg"):
        act.relu(X, x)


def test_autograd_notices_a_write_in_place():
    weight, x = torch.ones(3, requires_grad=True), torch.tensor(X)
    loss = (weight * x).sum()
    act.square(x, x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"requires_grad": True}, r"requires grad.*detach"),
        ({"dtype": torch.complex64}, "complex64.*float32"),
        ({"dtype": torch.float8_e5m2}, "float8_e5m2.*float32"),
        ({"device": "meta"}, "meta"),
    ],
)
def test_tensors_that_are_refused(keywords, message):
    with pytest.raises(TypeError, match=f"square: .*{message}"):
        act.square(torch.zeros(3, **keywords))


@pytest.mark.parametrize("wrap", [pd.Series, pd.DataFrame, xr.DataArray, np.ma.array, torch.tensor])
def test_containers_give_the_bits_of_a_plain_array(wrap):
    x = normal(1000)
    assert_same_bits(np.asarray(act.gelu_erf(wrap(x))).ravel(), act.gelu_erf(x))
