"""The norms and losses keep another library's class, labels, masks and laziness."""

import numpy as np
import pytest
from scipy import special

import actkern as act
from tests.harness import normal
from tests.optional import da, dask, dd, pd, pl, torch, xr
from tests.test_softmax_containers import refusing_to_compute

X, DY, W, B = (normal(s, np.float64, seed=i) for i, s in enumerate([(6, 5), (6, 5), 5, 5]))
CLASSES, P = np.array([0, 4, -100, 2, 2, 1]), special.softmax(DY, -1)
HIDDEN = np.array(
    [[0, 1, 0, 0, 0], [0, 0, 0, 0, 1], [0] * 5, [1] * 5, [1, 0, 0, 1, 0], [0] * 5], bool
)
ROWS, COLUMNS = [*"uvwxyz"], [*"abcde"]
F = torch.nn.functional


def by_pytorch(function, *arrays, dy=None):
    """The value, or with `dy` the gradients for the arrays."""
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    y = function(*tensors)
    results = (
        [y] if dy is None else torch.autograd.grad(y, tensors, torch.tensor(dy, dtype=y.dtype))
    )
    return [result.detach().numpy() for result in results]


def layer_norm(x, w, b):
    return F.layer_norm(x, w.shape, w, b)


def rms_norm(x, w):
    return F.rms_norm(x, w.shape, w, 1e-6)


def entropy(labels, **settings):
    return lambda x: F.cross_entropy(x, torch.tensor(labels), **settings)


EACH, SMOOTH = {"reduction": "none"}, {"label_smoothing": 0.25}
CALLS = {
    "layer_norm": ("layer_norm", (X, W, B), {}, lambda: by_pytorch(layer_norm, X, W, B)),
    "layer_norm_bwd": (
        "layer_norm_bwd",
        (DY, X, W),
        {},
        lambda: by_pytorch(layer_norm, X, W, B, dy=DY),
    ),
    "rms_norm": ("rms_norm", (X, W), {}, lambda: by_pytorch(rms_norm, X, W)),
    "rms_norm_bwd": ("rms_norm_bwd", (DY, X, W), {}, lambda: by_pytorch(rms_norm, X, W, dy=DY)),
    "total": ("logsumexp", (X,), {}, lambda: [special.logsumexp(X)]),
    "columns": ("logsumexp", (X,), {"axis": 0}, lambda: [special.logsumexp(X, 0)]),
    "kept": (
        "logsumexp",
        (X,),
        {"axis": 1, "keepdims": True},
        lambda: [special.logsumexp(X, 1)[:, None]],
    ),
    "logsumexp_bwd": (
        "logsumexp_bwd",
        (DY[:, 0], X),
        {"axis": 1},
        lambda: [special.softmax(X, 1) * DY[:, :1]],
    ),
    "mean": ("cross_entropy", (X, CLASSES), {}, lambda: by_pytorch(entropy(CLASSES), X)),
    "each": ("cross_entropy", (X, CLASSES), EACH, lambda: by_pytorch(entropy(CLASSES, **EACH), X)),
    "soft": ("cross_entropy", (X, P), SMOOTH, lambda: by_pytorch(entropy(P, **SMOOTH), X)),
    "mean_bwd": (
        "cross_entropy_bwd",
        (2, X, CLASSES),
        {},
        lambda: by_pytorch(entropy(CLASSES), X, dy=2),
    ),
}
each_call = pytest.mark.parametrize(
    ("name", "arguments", "settings", "oracle"), CALLS.values(), ids=CALLS
)


def as_table(array):
    if array.ndim == 2:
        return pd.DataFrame(array, ROWS, COLUMNS)
    return pd.Series(array, ROWS if len(array) == 6 else COLUMNS)


def as_data_array(array):
    dims = {(6, 5): ("row", "kind"), (6,): ("row",), (5,): ("kind",)}[array.shape]
    return xr.DataArray(array, {d: ROWS if d == "row" else COLUMNS for d in dims}, dims)


def called(name, arguments, settings, wrap, shuffle=lambda array: array):
    """Every operand but X is shuffled, and so must be matched by label."""
    given = [a if np.isscalar(a) else wrap(a) if a is X else shuffle(wrap(a)) for a in arguments]
    results = getattr(act, name)(*given, **settings)
    return results if type(results) is tuple else (results,)


def assert_close(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(np.asarray(result), wanted, atol=1e-13, strict=True)


@each_call
def test_tables(name, arguments, settings, oracle):
    results = called(name, arguments, settings, as_table, lambda table: table.iloc[::-1])
    assert_close(results, oracle())
    for result in filter(np.ndim, results):
        assert [*result.index] == (ROWS if len(result) == 6 else COLUMNS)


@each_call
def test_data_arrays(name, arguments, settings, oracle):
    results = called(name, arguments, settings, as_data_array, lambda array: array[::-1].T)
    assert_close(results, oracle())
    for result in results:
        assert {*result.coords} == {dim for dim, n in result.sizes.items() if n > 1}


@each_call
@pytest.mark.parametrize(
    "wrap",
    [
        lambda array: da.from_array(array, 2),
        lambda array: as_data_array(array).chunk(4),
        lambda array: dd.from_pandas(as_table(array), 3) if len(array) == 6 else array,
    ],
    ids=["array", "xarray", "table"],
)
def test_dask_stays_lazy(name, arguments, settings, oracle, wrap):
    with refusing_to_compute():
        results = called(name, arguments, settings, wrap)
    assert all(map(dask.is_dask_collection, results))
    assert_close(dask.compute(*results, scheduler="sync"), oracle())


def test_each_variable_of_a_dataset():
    x = xr.Dataset({"a": as_data_array(X), "b": as_data_array(DY)})
    assert_close([act.logsumexp(x, "kind").b], [special.logsumexp(DY, 1)])
    results = act.rms_norm_bwd(as_data_array(DY), x, W)
    assert_close([each.a for each in results], by_pytorch(rms_norm, X, W, dy=DY))


def test_dask_tables_with_other_partitions_and_results_fed_back():
    x, dy = dd.from_pandas(as_table(X), 2), dd.from_pandas(as_table(DY), 3)
    labels, weight = dd.from_pandas(as_table(CLASSES), 1), dd.from_pandas(as_table(W), 2)
    results = [
        act.cross_entropy(x, labels, **EACH),
        act.rms_norm_bwd(dy, x, weight)[0] + x,
        act.logsumexp_bwd(act.logsumexp(x), x),
        act.cross_entropy(da.from_array(X[0]), 4),
    ]
    expected = [
        *by_pytorch(entropy(CLASSES, **EACH), X),
        by_pytorch(rms_norm, X, W, dy=DY)[0] + X,
        special.logsumexp(X) * special.softmax(X),
        -special.log_softmax(X[0])[4],
    ]
    assert_close([each.compute(scheduler="sync") for each in results], expected)


def test_a_polars_null_takes_no_part():
    x = pl.Series("score", [1.0, None, 1.0])
    assert (y := act.softmax(x)).name == "score" and y.to_list() == [0.5, None, 0.5]
    assert act.logsumexp(x) == pytest.approx(1 + np.log(2))
    labels = pl.Series([None if label < 0 else label for label in CLASSES.tolist()])
    assert_close([act.cross_entropy(X, labels)], by_pytorch(entropy(CLASSES), X))


def test_labels_alone_in_a_table():
    assert_close([act.cross_entropy(X, as_table(CLASSES))], by_pytorch(entropy(CLASSES), X))


MASKED = np.ma.MaskedArray(np.where(HIDDEN, np.nan, X), HIDDEN)
SHOWN = [(i, ~row) for i, row in enumerate(HIDDEN) if not row.all()]
masked_kinds = pytest.mark.parametrize(
    "x",
    [
        MASKED,
        da.from_array(MASKED, 2, asarray=False),
        pd.DataFrame(X).astype("Float64").mask(HIDDEN),
    ],
    ids=["numpy", "dask", "pandas"],
)


def filled(result):
    """With 0 where it is masked or missing."""
    (result,) = dask.compute(result, scheduler="sync")
    return (
        result.fillna(0).to_numpy(float) if hasattr(result, "fillna") else np.ma.filled(result, 0)
    )


@masked_kinds
def test_a_masked_element_takes_no_part_in_a_norm(x):
    y, dx, dw, db = np.zeros((6, 5)), np.zeros((6, 5)), np.zeros(5), np.zeros(5)
    for i, shown in SHOWN:
        operands = X[i, shown], W[shown], B[shown]
        (y[i, shown],) = by_pytorch(layer_norm, *operands)
        dx[i, shown], *sums = by_pytorch(layer_norm, *operands, dy=DY[i, shown])
        dw[shown] += sums[0]
        db[shown] += sums[1]
    results = act.layer_norm(x, W, B), *act.layer_norm_bwd(DY, x, W)
    assert_close(map(filled, results), [y, dx, dw, db])


@masked_kinds
def test_a_masked_element_takes_no_part_in_a_sum(x):
    expected = [0 if row.all() else special.logsumexp(X[i, ~row]) for i, row in enumerate(HIDDEN)]
    assert_close([filled(act.logsumexp(x, 1))], [np.array(expected)])


@masked_kinds
@pytest.mark.parametrize("labels", [CLASSES, P], ids=["classes", "probabilities"])
def test_a_row_without_its_class_is_ignored(x, labels):
    rows = [(i, s) for i, s in SHOWN if labels is P or (labels[i] >= 0 and s[labels[i]])]
    loss, dx = 0, np.zeros((6, 5))
    for i, shown in rows:
        own = entropy(P[i, shown] if labels is P else shown[: labels[i]].sum(), **SMOOTH)
        loss += by_pytorch(own, X[i, shown])[0] / len(rows)
        (dx[i, shown],) = by_pytorch(own, X[i, shown], dy=1 / len(rows))
    results = act.cross_entropy(x, labels, **SMOOTH), act.cross_entropy_bwd(1, x, labels, **SMOOTH)
    assert_close(map(filled, results), [loss, dx])


def test_a_masked_label_is_ignored():
    labels = np.ma.masked_equal(np.where(CLASSES < 0, 99, CLASSES), 99)
    assert_close([act.cross_entropy(X, labels)], by_pytorch(entropy(CLASSES), X))
    assert (act.cross_entropy(X, labels, **EACH).mask == labels.mask).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: act.layer_norm(da.ones((6, 5)), W[:4]), r"weight has shape \(4,\)"),
        (lambda: act.layer_norm(MASKED, np.ma.ones(4)), r"weight has shape \(4,\)"),
        (lambda: act.cross_entropy(da.ones((6, 5)), CLASSES[:1]), r"labels has shape \(1,\)"),
        (lambda: act.cross_entropy(MASKED, CLASSES + 1), "a label is 5"),
        (lambda: act.rms_norm(as_data_array(X), as_data_array(CLASSES)), "weight has dimensions"),
        (lambda: act.rms_norm(as_data_array(X), as_data_array(W)[1:]), "lacks some labels of x"),
        (lambda: act.softmax(da.ones(3)[da.ones(3) > 0]), "compute_chunk_sizes"),
        (lambda: act.softmax_bwd(xr.Dataset({"a": 1}), xr.Dataset()), "the same variables"),
        (lambda: act.rms_norm(as_table(X), pd.Series(W)), "the same labels"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()
