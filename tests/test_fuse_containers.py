"""On another library's arrays, a fused function gives what the undecorated function gives."""

import pickle
from math import inf, nan
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse
from scipy import special

import actkern as act
from actkern.fusion.fused import Fused
from tests.harness import normal
from tests.optional import da, pd, pl, torch, xr
from tests.same_result import KINDS, assert_same_result, outcome

pytestmark = pytest.mark.filterwarnings("ignore")
X, Y = np.float64([[0, 1.5, -2], [nan, 4, 0]]), np.float64([[0, 3, 0.5], [1, -inf, 2]])
SETTINGS = SimpleNamespace(scale=0.5)
FORMULAS = [
    lambda a, b: a * b + 1,
    lambda a, b: 2 - b / a,
    lambda a, b: np.log(a - 1) * np.float64(3),
    lambda a, b: (a > b, (a == a) * b),
    lambda a, b: a // b + a**2,
    lambda a, b: np.asarray(a) - np.array(b),
    lambda a, b: np.where(a > 0, a, b),
    lambda a, b: a.clip(b, None),
    lambda a, b: (a.var(), b.sum(axis=0), a.max()),
    lambda a, b: a - np.mean(b),
    lambda a, b: act.gelu(b) * SETTINGS.scale,
]


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
@pytest.mark.parametrize("kind", KINDS)
def test_each_library_keeps_its_rules(kind, dtype):
    a, b = (KINDS[kind](np.nan_to_num(v, neginf=-9) if dtype == "i4" else v, dtype) for v in (X, Y))
    checked = 0
    for number, formula in enumerate(FORMULAS):
        if (expected := outcome(formula, a, b)) is not None:
            assert_same_result(act.fuse(formula)(a, b), expected, number)
            checked += 1
    assert checked >= 3


def pairs_that_do_not_line_up():
    values = np.array([10.0, 20, 40])
    timed = xr.DataArray(values, {"t": [0, 1, 2]}, name="level", attrs={"unit": "m"})
    grid = xr.DataArray(np.outer(values, [1, 2]), {"t": [0, 1, 2], "s": [5, 6]})
    return [
        (pd.Series(values, [2, 0, 1], name="a"), pd.Series(values, name="b")),
        (pd.DataFrame(np.eye(3) + 1), pd.Series(values, [2, 0, 1])),
        (pd.Series([1, None, 3], dtype="Int64"), pd.Series(np.float32(values))),
        (timed[1:], timed[:-1]),
        (grid.T, timed),
        (timed[0], timed[1]),
        (np.ma.masked_greater(values, 30), pd.Series(values)),
    ]


def test_labels_that_differ():
    formulas = [
        lambda a, b: b - a + b,
        lambda a, b: a * b,
        lambda a, b: np.asarray(a)[None] + 0 * a,
    ]
    for a, b in pairs_that_do_not_line_up():
        for number, formula in enumerate(formulas):
            if (expected := outcome(formula, a, b)) is not None:
                assert_same_result(act.fuse(formula)(a, b), expected, number)


@pytest.mark.parametrize("kind", ["Series", "DataFrame", "DataArray", "masked", "Polars", "JAX"])
def test_what_means_the_same_is_fused(kind, monkeypatch):
    def formula(x, bias):
        return act.gelu(x + bias) * 0.5

    dtype = "f8" if kind == "masked" else "f4"
    x, bias = KINDS[kind](X, dtype), KINDS[kind](Y, dtype)
    monkeypatch.delattr(Fused, "undecorated")
    assert_same_result(act.fuse(formula)(x, bias), formula(x, bias))


def test_a_librarys_own_spellings_run_undecorated():
    table = pd.DataFrame({"a": [1.0, nan], "b": [3.0, 4]})
    assert act.fuse(lambda t: t["a"].fillna(2) * t.b)(table).tolist() == [3, 8]
    assert act.fuse(lambda x: x.max(dim=1).values)(torch.eye(2) * 3).tolist() == [3, 3]
    assert act.fuse(lambda x: x.mean("t"))(xr.DataArray([1.0, 2], dims="t")) == 1.5


@pytest.mark.parametrize("kind", ["Series", "masked", "matrix", "tensor", "Dask"])
def test_a_formula_that_cannot_run_again_keeps_the_rules_too(kind):
    """One has an effect, and the other has come out of a pickle."""
    calls = []

    def formula(a, b):
        y = a * b
        y += 1
        return np.asarray(y), np.where(b > 0, a, 0), y.var(), np.log(y).clip(0, 1)

    def counting(a, b):
        calls.append(1)
        return formula(a, b)

    a, b = (KINDS[kind](values, "f8") for values in (X, Y))
    assert_same_result(act.fuse(counting)(a, b), formula(a, b))
    assert_same_result(pickle.loads(pickle.dumps(act.fuse(formula)))(a, b), formula(a, b))
    assert len(calls) == 1


def test_keywords_apply_to_what_the_function_gives():
    matrix, out = np.matrix([[1.0, 2], [3, 4]]), np.zeros((2, 2))
    assert act.fuse(lambda a: a * a)(matrix, out=out) is out
    assert out.tolist() == [[7, 10], [15, 22]]
    assert act.fuse(lambda a: a // 0)(pd.Series([1, -1]), dtype="f4").dtype == "f4"


def test_a_gradient_never_takes_a_product_for_an_elementwise_one():
    for matrix in np.matrix(np.eye(2)), scipy.sparse.csr_matrix(np.eye(2)):
        with pytest.raises(TypeError, match=r"line \d+ .* means something else"):
            act.bwd(lambda a: a * a)(1.0, matrix)


def test_dask_stays_lazy():
    lazy = act.fuse(lambda x: x - special.logsumexp(x, axis=1, keepdims=True))(da.ones((10**9, 8)))
    assert isinstance(lazy, da.Array)


TENSOR_TYPES = ["bool", "uint8", "int32", "int64", "float16", "bfloat16", "float32", "float64"]


@pytest.mark.parametrize("name", TENSOR_TYPES)
def test_tensors_promote_as_in_pytorch(name):
    def formula(a, b, scalar):
        mixed = a * b, a / 2, a + 1.5, a * scalar, a * np.float64(3), a > b, (a > 0) * 0.5
        return *mixed, a.sum(), a.sum(axis=0) / (b > 0).sum(), (a * 1.0).std(axis=0)

    a = torch.tensor([[0, 1, 3], [2, 2, 5]]).to(getattr(torch, name))
    arguments = a, torch.tensor([1, 0, 2], dtype=torch.int16), torch.tensor(2.0).double()
    assert_same_result(act.fuse(formula)(*arguments), formula(*arguments))


def test_numpy_is_the_oracle_only_where_the_function_cannot_take_the_tensor():
    def formula(x):
        return np.exp(x) * x.var()

    fused, x = act.fuse(formula), torch.tensor([1.0, 2, 4])
    assert_same_result(fused(x), formula(x))
    assert_same_result(fused(x.requires_grad_()).detach().numpy(), formula(x.detach().numpy()))
    with torch.no_grad():
        assert_same_result(fused(x), formula(x))


def test_gradients_follow_pytorchs_methods():
    def formula(x, mask):
        return (x * mask).var(axis=1).sum() / mask.sum()

    x, mask = torch.tensor(normal((3, 4)), requires_grad=True), torch.tensor([1, 0, 2, 1])
    (expected,) = torch.autograd.grad(formula(x, mask), x)
    assert_same_result(torch.autograd.grad(act.fuse(formula)(x, mask), x)[0], expected)
    assert_same_result(act.value_and_grad(formula)(x.detach(), mask)[1], expected)


def test_the_default_type_and_autocast_are_read_in_each_call():
    halved, counts = act.fuse(lambda n: n / 2), torch.tensor([1, 3])
    assert halved(counts).dtype == torch.float32
    torch.set_default_dtype(torch.float64)
    try:
        assert halved(counts).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    loss = act.fuse(lambda logits, labels: act.cross_entropy(logits * 2, labels))
    logits = torch.ones(2, 4, dtype=torch.bfloat16)
    assert loss(logits, counts).dtype == torch.bfloat16
    with torch.autocast("cpu"):
        assert loss(logits, counts).dtype == torch.float32


def test_a_columns_type_is_its_librarys():
    fused = act.fuse(lambda x: x * (2 if x.dtype == pl.Float64 else 3))
    assert fused(pl.Series([1.0])).to_list() == [2]


def test_a_tensors_type_is_never_answered_wrongly():
    def formula(x):
        return x * (2 if x.dtype == torch.float32 else 3)

    single, x = torch.float32, torch.ones(1)
    assert act.fuse(formula)(x).item() == 2
    assert act.fuse(lambda x: x * (x.dtype == single) + (x.dtype == np.float32))(x).item() == 1
    nudged = act.fuse(lambda x: x + np.finfo(x.dtype).eps)
    assert [nudged(x).item(), nudged(x).item()] == [1 + 2**-23] * 2
