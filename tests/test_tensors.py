"""PyTorch's tensors give tensors, and are left as they were."""

import sys

import numpy as np
import pytest

import actkern as act
from tests.harness import normal
from tests.optional import torch

X = np.float32([-2, 0, 3])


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
        ({"dtype": torch.complex64}, "complex64.*float32"),
        ({"dtype": torch.float8_e5m2}, "float8_e5m2.*float32"),
        ({"device": "meta"}, "meta"),
    ],
)
def test_tensors_that_are_refused(keywords, message):
    with pytest.raises(TypeError, match=f"square: .*{message}"):
        act.square(torch.zeros(3, **keywords))


def test_a_tensor_is_left_as_it_was():
    x, A = torch.tensor(X), torch.tensor(X).to_sparse()
    act.relu(x), act.softmax(x), act.square(x, x), act.relu(A)
    assert x.resize_(9)[:3].tolist() == [4, 0, 9]
    assert A._values().resize_(9).shape == A._indices().resize_(9).shape


sum_and_product = act.fuse(lambda x, y: (x + y, x * y))


@pytest.mark.parametrize("second", [torch.tensor, np.copy])
def test_several_outputs_are_written_returned_and_counted(second):
    x, y, product = torch.nn.Parameter(torch.tensor(X)), torch.tensor(X + 1), second(X)
    with torch.no_grad():
        results = sum_and_product(x, y, out=(x, product))
    assert results[0] is x and results[1] is product
    assert (x.tolist(), product.tolist()) == ((2 * X + 1).tolist(), (X * (X + 1)).tolist())
    assert (x._version, y._version, getattr(product, "_version", 1)) == (1, 0, 1)


def test_each_of_several_outputs_is_checked_in_every_call():
    x, y, memory = torch.tensor(X), torch.tensor(X), torch.arange(4.0)
    sum_and_product(x, x, out=(y, x.clone()))
    sum_and_product(memory[:3], x, out=(y, memory[1:]))
    assert memory.tolist() == [0, *(np.arange(3) * X)]
    (emptied := x.clone()).untyped_storage().resize_(0)
    for out, message in [
        (x.clone().requires_grad_(), "requires grad"),
        (x.clone()._neg_view(), "negated"),
        (emptied, "no memory"),
        (y, "overlap|share"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            sum_and_product(x, x, out=(y, out))


@pytest.mark.parametrize("last", ["clone", "_neg_view", "to_sparse"])
def test_a_call_keeps_no_reference_to_a_tensor(last):
    x, y = torch.tensor(X), getattr(torch.tensor(X), last)()
    act.exp_bwd_use_dst(x, y)
    counts = sys.getrefcount(x), sys.getrefcount(y)
    for _ in range(3):
        assert act.exp_bwd_use_dst(x, y).to_dense().tolist() == (x * y).to_dense().tolist()
        act.exp_bwd_use_dst(x, x)
    assert (sys.getrefcount(x), sys.getrefcount(y)) == counts


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_a_formula_that_writes_notices_when_its_arguments_come_to_overlap(convert):
    def update(x, y):
        x *= 2
        x += y

    fused = act.fuse(update)
    for start in (4, 5, 0, 4):
        ours, expected = np.arange(9.0), np.arange(9.0)
        fused(convert(ours[:4]), convert(ours[start:][:4]))
        update(expected[:4], expected[start:][:4])
        assert ours.tolist() == expected.tolist()


def test_a_parameter_under_no_grad_is_a_plain_tensor():
    with torch.no_grad():
        y = act.square(torch.nn.Parameter(torch.tensor(X)))
    assert (type(y), y.requires_grad, y.tolist()) == (torch.Tensor, False, [4, 0, 9])


@pytest.mark.filterwarnings("ignore:Sparse ... tensor support is in beta")
@pytest.mark.parametrize("layout", [torch.strided, torch.sparse_coo, torch.sparse_csr])
def test_a_result_is_on_its_inputs_device_whatever_the_default(layout):
    x = torch.tensor(X)[None]
    x = x if layout == torch.strided else x.to_sparse(layout=layout)
    with torch.device("meta"):
        results = act.relu(x), act.triu(x, 1)
    assert [y.to_dense().tolist() for y in results] == [[[0, 0, 3]]] * 2


def _make_fx(op):
    from torch.fx.experimental.proxy_tensor import make_fx

    return make_fx(op)


def _dual(op, x):
    with torch.autograd.forward_ad.dual_level():
        return op(torch.autograd.forward_ad.make_dual(x, x))


def _fake(op, x):
    with torch._subclasses.FakeTensorMode() as mode:
        return op(mode.from_tensor(x))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("op", [act.exp, act.softmax, act.tril])
@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (torch.jit.trace, "a tracer would record"),
        (lambda op, x: _make_fx(op)(x), "a tracer would record"),
        (_dual, "forward-mode AD"),
        (lambda op, x: torch.func.jvp(op, (x,), (x,)), "torch.func"),
        (lambda op, x: torch.func.vmap(op)(x), "torch.func"),
        (lambda op, x: torch.func.grad(lambda x: op(x).sum())(x), "torch.func"),
        (lambda op, x: torch.func.functionalize(op)(x), "torch.func"),
        (_fake, "not a FakeTensor"),
    ],
)
def test_what_pytorch_must_see_is_an_error_and_not_a_constant(op, transform, message):
    op(x := torch.ones(2, 2))
    with pytest.raises(TypeError, match=f"{op.__name__}: .*{message}"):
        transform(lambda x: op(x), x)
