"""Equal inputs give equal bits, however the op is reached."""

import copy
import inspect
import pickle
import pydoc

import numpy as np
import pytest
from numba import njit

import actkern as act
from actkern.ops.activations import OPS
from reference.inputs import parameter_sets
from tests.harness import assert_same_bits, normal, run_python
from tests.sampling import some

each_op = pytest.mark.parametrize("op", OPS.values(), ids=OPS)
each_type = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def each_op_in_some_type(test):
    cases = [
        pytest.param(op, dtype, id=f"{name}-{dtype.__name__}")
        for name, op in OPS.items()
        for dtype in some([np.float32, np.float64], name)
    ]
    return pytest.mark.parametrize(("op", "dtype"), cases)(test)


def operands_for(op, dtype):
    """Ordinary values with rare ones scattered among them, so that neighbours differ in kind."""
    random, info = np.random.default_rng(0), np.finfo(dtype)
    special = np.array([0, 1, 3, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal])
    anything = np.frombuffer(random.bytes(300 * info.dtype.itemsize), dtype)
    anything = np.where(np.isnan(anything), np.nan, anything)
    tails = np.geomspace(5, 1000, 200)
    x = np.concatenate([normal(1000), anything, special, -special, tails, -tails], dtype=dtype)
    return [random.permutation(x) for _ in op.operands]


def required(op):
    return parameter_sets(op.__name__)[0]


def spelled_out(op):
    """Every parameter as a number, the defaults included."""
    unbounded = {"low": -np.inf, "high": np.inf}
    return {n: unbounded.get(n, default) for n, default in op.parameters.items()} | required(op)


@each_op_in_some_type
def test_out_in_place_strided_and_piecemeal(op, dtype):
    first, *rest = operands = operands_for(op, dtype)
    expected = op(*operands, **required(op))

    def check(*arrays, **keywords):
        assert_same_bits(op(*arrays, **keywords, **required(op)), expected)

    check(*operands, out=np.empty_like(first))
    check(own := first.copy(), *rest, out=own)
    check(*(a.repeat(3)[::3] for a in operands), out=np.empty_like(first)[::-1])
    check(*(a.astype(a.dtype.newbyteorder()) for a in operands))
    check(*operands, where=np.ones(first.size, bool))
    alone = [op(*(a[i : i + 1] for a in operands), **required(op)) for i in range(first.size)]
    assert_same_bits(np.concatenate(alone), expected)


@each_op_in_some_type
def test_the_ufunc(op, dtype):
    operands = operands_for(op, dtype)
    for parameters in parameter_sets(op.__name__)[:3:2]:
        positional = map(dtype, (spelled_out(op) | parameters).values())
        with np.errstate(all="ignore"):
            got = op.ufunc(*operands, *positional)
        assert_same_bits(got, op(*operands, **parameters))


@pytest.mark.parametrize("op", [op for op in OPS.values() if op.parameters], ids=repr)
def test_default_scalar_and_array_parameters(op):
    operands = operands_for(op, np.float32)
    for parameters in parameter_sets(op.__name__)[:3]:
        numbers = spelled_out(op) | parameters
        arrays = {name: np.full(operands[0].shape, value) for name, value in numbers.items()}
        assert_same_bits(op(*operands, **arrays), op(*operands, **parameters))


@each_op
def test_scalars_in_njit(op):
    names = ", ".join((*op.operands, *(f"{name}={name}" for name in required(op))))
    jitted = njit(
        eval(f"lambda {', '.join((*op.operands, *required(op)))}: op({names})", {"op": op})
    )
    operands = operands_for(op, np.float32)
    got = [jitted(*numbers, *required(op).values()) for numbers in zip(*operands, strict=True)]
    assert_same_bits(np.float32(got), op(*operands, **required(op)))


@each_type
def test_arrays_in_njit(dtype):
    def calls(dy, x):
        return act.gelu_erf(x), act.swish_bwd(dy, x, alpha=1.702), act.pow(x, 1.7)

    operands = operands_for(act.swish_bwd, dtype)
    assert_same_bits(njit(calls)(*operands), calls(*operands))


def test_the_ufunc_is_real_and_has_at_and_outer():
    assert type(act.relu.ufunc) is np.ufunc and act.relu.ufunc is act.relu.ufunc
    assert act.relu.ufunc.types == ["ff->f", "dd->d"]
    x = np.array([-8.0, -8.0, 3.0])
    act.relu.ufunc.at(x, [0, 0, 2], 0.5)
    assert x.tolist() == [-2, -8, 3]
    assert act.relu.ufunc.outer(x, [0.5, 2]).tolist() == [[-1, -4], [-4, -16], [3, 3]]
    assert act.pow.ufunc(2.0, 3.0, 10.0) == 80


@each_op
def test_ops_pickle_by_name(op):
    assert getattr(act, op.__name__) is op and op.__name__ in act.__all__
    assert pickle.loads(pickle.dumps(op)) is op
    assert copy.deepcopy(op) is op


def test_a_pickled_op_and_ufunc_work_in_another_process():
    pickled = pickle.dumps((act.square, act.square.ufunc))
    code = f"import pickle; print([float(f(3.0)) for f in pickle.loads({pickled!r})])"
    assert run_python(code) == "[9.0, 9.0]"


@each_op
def test_help_shows_the_signature_and_the_docstring(op):
    parameters = inspect.signature(op).parameters
    assert tuple(parameters)[: len(op.operands)] == op.operands
    assert parameters["out"].kind is inspect.Parameter.POSITIONAL_OR_KEYWORD
    text = pydoc.plain(pydoc.render_doc(op))
    assert f"{op.__name__}(" in text and op.__doc__.splitlines()[0] in text


def test_an_op_does_not_bind_as_a_method():
    class Layer:
        activation = act.square

    assert Layer().activation(3.0) == 9


def test_an_op_has_a_ufuncs_attributes():
    assert (act.relu.nin, act.pow.nin, act.glu_bwd.nin, act.glu_bwd.nout) == (1, 2, 3, 2)
    assert act.tanh_bwd.types == ["ee->e", "ff->f", "dd->d"] and "b->b" in act.abs.types
    assert isinstance(act.tanh, np.ufunc) and not isinstance(act.softmax, np.ufunc)


@pytest.mark.parametrize("indices", [[0, 0, 2], (slice(None), [1, 1, -1]), np.eye(3, dtype=bool)])
@pytest.mark.parametrize("dtype", ["f2", "f8", "i4"])
def test_at_applies_an_op_for_each_mention(indices, dtype):
    got, expected = (np.arange(1, 10, dtype=dtype).reshape(3, 3).T for _ in range(2))
    act.square.at(got, indices)
    np.square.at(expected, indices)
    assert_same_bits(got, expected)


@each_type
def test_the_ufunc_in_place_strided_and_feeding_back(dtype):
    x, alpha = normal(5000, dtype), normal(5000, dtype, seed=1)
    for slope in (dtype(0), dtype(0.5), alpha):
        expected = act.relu(x, alpha=slope)
        assert_same_bits(act.relu.ufunc(own := x.copy(), slope, out=own), expected)
        out = np.empty_like(x)[::-1]
        assert_same_bits(act.relu.ufunc(x.repeat(2)[::2], slope, out=out), expected)
    factors, product = 1 + x / 1000, act.exp_bwd_use_dst.ufunc
    assert_same_bits(product.accumulate(factors), np.cumprod(factors))
    assert_same_bits(product.reduce(factors), np.cumprod(factors)[-1])
