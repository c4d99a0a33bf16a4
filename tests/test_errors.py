"""An error names the op, the argument and what would do, and comes before any write."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import actkern as act
from actkern.ops.activations import OPS
from reference.inputs import parameter_sets

X = np.ones(4, np.float32)


def assert_refused(error, words, op, *arguments, **keywords):
    out = keywords.setdefault("out", np.full(X.shape, 7, np.float32))
    before = np.copy(out)
    with pytest.raises(error) as caught:
        op(*arguments, **keywords)
    message = str(caught.value)
    assert caught.type is error
    assert message.startswith(f"{op.__name__}: ") and "\n" not in message
    assert [word for word in words if word not in message] == []
    assert np.array_equal(out, before)


@pytest.mark.parametrize("name", OPS)
def test_every_argument_is_checked_for_type_and_shape(name):
    op = OPS[name]
    good = dict.fromkeys(op.operands, X) | parameter_sets(name)[0]
    for argument in op.rules.arguments:
        words = [f"{argument} has type complex128", "float32"]
        assert_refused(TypeError, words, op, **good | {argument: 1j})
        if len(good | {argument: None}) > 1:
            words = [f"{argument} (3,)", "(4,)", "broadcast"]
            assert_refused(ValueError, words, op, **good | {argument: X[:3]}, where=X > 0)


@pytest.mark.parametrize(
    ("keywords", "error", "words"),
    [
        ({"beta": 1}, TypeError, ["'beta'", "alpha", "where"]),
        ({"alpha": None}, TypeError, ["alpha", "NoneType", "float32"]),
        ({"alpha": "1"}, TypeError, ["alpha", "float32"]),
        ({"alpha": [[1], [1, 2]]}, ValueError, ["alpha", "rectangular"]),
        ({"where": X}, TypeError, ["where", "float32", "bool"]),
        ({"where": X[:3] > 0}, ValueError, ["where (3,)", "x (4,)"]),
        ({"casting": "any"}, ValueError, ["casting='any'", "'same_kind'"]),
        ({"order": "Z"}, ValueError, ["order='Z'", "'K'"]),
        ({"target": "gpu"}, ValueError, ["target='gpu'", "'cpu'", "'cuda'"]),
        ({"dtype": "real"}, TypeError, ["dtype='real'", "float32"]),
        ({"dtype": np.int32}, TypeError, ["dtype=int32", "float32"]),
        ({"dtype": complex}, TypeError, ["dtype=complex128", "float32"]),
        ({"dtype": np.float16, "casting": "safe"}, TypeError, ["x", "float16", "'unsafe'"]),
    ],
    ids=str,
)
def test_a_bad_keyword(keywords, error, words):
    assert_refused(error, words, act.elu, X, **keywords)


@pytest.mark.parametrize("size", [4, 100_000])
@pytest.mark.parametrize(
    ("make_out", "error", "words"),
    [
        (lambda a: np.frombuffer(a.tobytes(), a.dtype), ValueError, ["read-only", "writable"]),
        (lambda a: a[1:], ValueError, ["out has shape"]),
        (lambda a: a[:1], ValueError, ["out has shape (1,)"]),
        (lambda a: a[0, ...], ValueError, ["out has shape ()"]),
        (lambda a: a[:, None], ValueError, ["out has shape"]),
        (lambda a: as_strided(a, strides=(0,)), ValueError, ["overlaps itself"]),
        (lambda a: as_strided(a, strides=(2,)), ValueError, ["overlaps itself"]),
        (lambda a: as_strided(a.repeat(2), (2, a.size), (4, 4)), ValueError, ["overlaps itself"]),
        (lambda a: a.astype(np.int32), TypeError, ["float32", "int32", "'unsafe'"]),
        (lambda a: a.tolist(), TypeError, ["out must be an array", "list"]),
    ],
)
def test_a_bad_out_after_a_good_call(size, make_out, error, words):
    x = np.ones(size, np.float32)
    act.tanh(x, np.empty_like(x))
    assert_refused(error, words, act.tanh, x, out=make_out(np.full_like(x, 7)))


def test_interleaved_rows_do_not_count_as_overlap():
    memory = np.zeros(8, np.float32)
    act.square(np.full((2, 3), 2, np.float32), as_strided(memory, (2, 3), (12, 8)))
    assert memory.tolist() == [4, 0, 4, 4, 4, 4, 0, 4]


def test_a_positional_alpha_is_pointed_to_the_keyword():
    with pytest.raises(TypeError, match=r"relu: .*alpha=0\.1"):
        act.relu(X, 0.1)


@pytest.mark.parametrize(
    ("op", "bad", "reason"),
    [
        (act.soft_relu, 0, "not be 0"),
        (act.soft_relu, 1e-60, "not be 0"),  # in float32
        (act.soft_relu_bwd, -0.0, "not be 0"),
        (act.relu_bwd_use_dst, -2, "not be negative"),
        (act.elu_bwd_use_dst, -2, "not be negative"),
    ],
)
@pytest.mark.parametrize("size", [4, 100_000])
def test_a_forbidden_alpha_after_a_good_one(op, bad, reason, size):
    x, alpha = np.ones(size, np.float32), np.full(size, 2, np.float32)
    operands = [x] * len(op.operands)
    op(*operands, alpha=alpha)
    alpha[-1] = bad
    for value in (bad, alpha, np.append(alpha[1:], float(bad))):
        assert_refused(ValueError, ["alpha", reason], op, *operands, alpha=value, out=7 * x)
