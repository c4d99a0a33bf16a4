"""A compiled call of an op agrees with the eager one in value, shape, type and strides."""

import numpy as np
import pytest

import actkern as act
from actkern.dispatch import REGISTRY
from tests.harness import run_python
from tests.optional import torch
from tests.torch_calls import assert_identical, call_of, compare, compiling, tensor

pytestmark = compiling
PARTS = 4


def rows(count, columns=4, **options):
    return tensor(count, columns, **options)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@pytest.mark.parametrize("part", range(PARTS))
def test_every_op(part, backend):
    names = [*REGISTRY][part::PARTS]
    calls = [*map(call_of, names)]
    # Each op has tensors of its own, so that each gradient is one op's.
    inputs = [
        tensor(5, 3, seed=seed).T.requires_grad_("_bwd" not in name and name != "round")
        for name in names
        for seed in (0, 1)
    ]

    def every(*matrices):
        return [call(*matrices[2 * i : 2 * i + 2]) for i, call in enumerate(calls)]

    compare(every, inputs, backend=backend, dynamic=False)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("name", [k for k, op in REGISTRY.items() if not op.rules.definition])
def test_sizes_that_were_equal_may_part(name):
    calls = [(rows(m, n), rows(m, n, seed=1)) for m, n in [(2, 3), (4, 4), (5, 3), (3, 6)]]
    call = call_of(name)
    assert compare(lambda x, y: call(x, y), *calls) <= 3


LAYOUTS = {
    "channels last": lambda: tensor(2, 3, 4, 5).to(memory_format=torch.channels_last),
    "one channel": lambda: tensor(2, 1, 4, 5).permute(3, 1, 0, 2),
    "every other": lambda: tensor(6, 8)[::2, 1::2].T,
    "expanded": lambda: tensor(3, 1, 4).expand(3, 5, 4),
    "no dimensions": lambda: tensor(),
    "empty": lambda: tensor(0, 3),
    "bfloat16": lambda: tensor(3, 4, dtype="bfloat16").T,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_strides(layout):
    def both(x):
        return act.gelu(x), act.softmax(x, 0)

    compare(both, [LAYOUTS[layout]().requires_grad_()], dynamic=True)


NUMBERS = {
    "scale": (lambda x, t: act.softmax(x, scale=t), [0.5, 0.1, 1.0, -3.0, 1e-3]),
    "slope": (lambda x, t: act.leaky_relu(x - 0.5, t), [0.5, 0.1, 0.0, 1 / 3]),
    "of a size": (lambda x, t: act.rms_norm(x, eps=1 / x.shape[0]), [None] * 5),
    "diagonal": (lambda x, k: act.tril(x, k), [-2, -1, 0, 1, 2, 3]),
    "smoothing": (
        lambda x, t: act.cross_entropy(x, x.argmin(1), label_smoothing=t),
        [0.1, 0.2, 0.0, 0.3],
    ),
}


@pytest.mark.parametrize("name", NUMBERS)
def test_changing_numbers_and_sizes_compile_twice(name):
    function, numbers = NUMBERS[name]
    calls = [(rows(2 + i, grad=True), number) for i, number in enumerate(numbers)]
    assert compare(function, *calls) == 2


def test_a_changing_axis_changes_the_shape():
    compare(lambda x, axis: act.logsumexp(x, axis), *[(tensor(2, 3, 4), i) for i in (0, 2, 1)])


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_sizes_that_depend_on_data(backend):
    def loss(x, labels):
        return act.cross_entropy(act.gelu(x[labels > 0]), labels[labels != 0], reduction="sum")

    labels = [[0, 1, 2, 3], [0, 0, 1, 0], [0, 0, 0, 0]]
    calls = [(rows(4, grad=True), torch.tensor(chosen)) for chosen in labels]
    assert compare(loss, *calls, backend=backend) == 1


OPERANDS = {
    "a list": lambda x: act.layer_norm(x, [1, 2.5, 3, 4]),
    "a mask": lambda x: act.softmax(x, where=(True, False, True, True)),
    "NumPy's": lambda x: act.prelu(x - 0.5, np.float32(0.3)) + act.prelu(-x, np.arange(4)),
    "types": lambda x: (act.tanh(x, dtype=np.float64), act.softmax(x, dtype=torch.float16)),
    "infinity": lambda x: act.clip(x, -float("inf"), 0.5),
    "order": lambda x: act.relu(x.detach(), order="F"),
    "out": lambda x: act.gelu(x.detach(), torch.ones(2, 3, 4, dtype=torch.float64)),
    "out and where": lambda x: act.exp(x.detach(), -torch.ones(3, 4), where=x > 0.5),
    "where": lambda x: act.exp(x.detach(), where=x > 0.5),
}


@pytest.mark.parametrize("name", OPERANDS)
def test_other_operands_and_keywords(name):
    compare(OPERANDS[name], [rows(3, grad=True)])


@pytest.mark.parametrize("mode", ["no_grad", "inference_mode"])
def test_an_input_is_changed_in_place(mode):
    x = rows(3, grad=True)
    with getattr(torch, mode)():
        y = x.clone()
        assert torch.compile(lambda y: act.exp(y, y), backend="aot_eager", fullgraph=True)(y) is y
        assert_identical(y, act.exp(x))


def test_an_error_names_the_real_sizes():
    with pytest.raises(Exception, match=r"weight has shape \(30,\)"):
        compare(lambda x, w: act.rms_norm(x, w), [tensor(7, 50), tensor(30)], dynamic=True)


def test_arrays_stay_arrays():
    assert type(torch.compile(lambda x: act.relu(x), backend="eager")(np.ones(2))) is np.ndarray


def test_opcheck():
    make_fx = pytest.importorskip("torch.fx.experimental.proxy_tensor").make_fx

    from actkern.graphs import stored

    x, weight = rows(3, grad=True), tensor(4, grad=True)
    inputs, text = stored.encode(stored.Call(act.rms_norm, (x, weight, 0.1), None, {}))
    call = torch.ops.actkern.call.default
    torch.library.opcheck(call, (inputs.tensors, [], text))

    def both_passes(*tensors):
        return torch.autograd.grad(call(tensors, [], text)[0].sum(), tensors)

    checked = []

    class Checker(torch.fx.Interpreter):
        def call_function(self, target, arguments, keywords):
            if getattr(target, "namespace", None) == "actkern":
                checked.append(torch.library.opcheck(target, arguments))
            return super().call_function(target, arguments, keywords)

    Checker(make_fx(both_passes)(x, weight)).run(x.detach(), weight.detach())
    assert len(checked) == 2


def test_an_old_pytorch_is_named():
    code = """
        import sys
        assert "torch" not in sys.modules
        import torch
        torch.__version__ = "2.9.1+cpu"
        try:
            import actkern.nn
        except RuntimeError as error:
            print(error)
    """
    assert run_python(code) == "actkern needs PyTorch 2.10 or later for this, not 2.9.1+cpu"
