"""Under autocast, a result has the type that PyTorch's own function gives it."""

import re
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import actkern as act
from actkern.containers.autocast import IN_FLOAT32, Autocast
from actkern.dispatch import REGISTRY
from tests.gpu_libraries import PyTorch
from tests.optional import torch
from tests.torch_calls import call_of, compare, compiling, tensor

# PyTorch's name for each op that it spells otherwise, or computes by another.
IN_ATEN = {"soft_relu": "softplus", "square": "pow", "trace": "sum", "cross_entropy": "nll_loss"}


def theirs(name, x, y):
    """Gives None for an op that PyTorch lacks."""
    functional = torch.nn.functional
    function = getattr(functional, name, None) or getattr(torch, name, None)
    others = {
        "clip": (0, 1),
        "cross_entropy": (y.argmax(-1),),
        "linear_cross_entropy": (y, y.argmax(0)[:3]),
        "layer_norm": (x.shape[1:],),
        "rms_norm": (x.shape[1:],),
        "pow": (2.5,),
        "prelu": (y[0],),
        **dict.fromkeys(("softmax", "log_softmax", "logsumexp"), (-1,)),
    }
    if function is None or name in ("linear", "glu", "where"):
        return None
    return function(x, *others.get(name, ()))


@pytest.mark.parametrize(
    ("narrow", "dtype"), [("bfloat16", "bfloat16"), ("float16", "float32"), ("float16", "float64")]
)
def test_each_op_on_the_cpu(narrow, dtype):
    x, y, compared = tensor(3, 4, dtype=dtype), tensor(3, 4, dtype=dtype, seed=1), 0
    # The wider types are tried only where a list of autocast's has the op.
    names = REGISTRY if dtype == narrow else ["prelu", *IN_FLOAT32["cuda"]]
    with torch.autocast("cpu", getattr(torch, narrow)):
        for name in names:
            if (expected := theirs(name, x, y)) is not None:
                assert call_of(name)(x, y).dtype == expected.dtype, name
                compared += 1
    assert compared > 15


def test_the_list_for_cuda_is_pytorchs():
    header = (Path(torch.__file__).parent / "include/ATen/autocast_mode.h").read_text()
    lists = re.findall(r"#define AT_FORALL_FP32\w*\(_\)(.*?)\n\n", header, re.DOTALL)
    listed = set(re.findall(r"_\((\w+)", "".join(lists)))
    state = Autocast("cuda", "bfloat16")
    widened = {name for name in REGISTRY if state.result_type(name, "float16") == "float32"}
    assert widened == {name for name in REGISTRY if IN_ATEN.get(name, name) in listed}


@contextmanager
def cuda_autocast():
    """`torch.autocast` would turn itself off beside an emulated GPU."""
    torch.set_autocast_enabled("cuda", True)
    try:
        yield
    finally:
        torch.set_autocast_enabled("cuda", False)


@pytest.mark.cuda
@pytest.mark.parametrize("name", ["exp", "softmax", "layer_norm", "logsumexp", "tanh"])
def test_on_a_gpu(name, gpu, monkeypatch):
    library, op = PyTorch(gpu, monkeypatch), REGISTRY[name]
    x = np.float16([[12, 0.3, -1], [1, 2, 3]])  # whose exponential is beyond float16
    on_gpu = library.put(x)
    expected = op(x) if name == "tanh" else op(np.float32(x))
    for _ in range(2):  # a repeated call takes a shorter way
        assert op(on_gpu).dtype == torch.float16
        with cuda_autocast():
            np.testing.assert_allclose(library.get(op(on_gpu)), expected, 1e-6, strict=True)
            assert op(torch.from_numpy(x)).dtype == torch.float16


@pytest.mark.parametrize("grad", [False, True])
def test_a_loss_beyond_float16(grad):
    logits = torch.zeros(30000, 20, dtype=torch.float16, requires_grad=grad)
    with torch.autocast("cpu", torch.float16):
        loss = act.cross_entropy(logits, torch.ones(30000, dtype=torch.long), reduction="sum")
    torch.testing.assert_close(loss, torch.tensor(30000 * np.log(20), dtype=torch.float32))


def test_scaled_gradients_are_pytorchs():
    labels, slopes = torch.arange(64) % 10, []
    for loss_of in (act.cross_entropy, torch.nn.functional.cross_entropy):
        logits = tensor(64, 10, dtype="float16", grad=True)
        with torch.autocast("cpu", torch.float16):
            loss = loss_of(logits, labels)
        torch.amp.GradScaler("cpu").scale(loss).backward()
        slopes.append(logits.grad)
    assert slopes[0].isfinite().all()
    torch.testing.assert_close(*slopes)


def test_a_type_that_the_caller_chose_stands():
    x, out = tensor(3, 3), torch.empty(3, 3)
    with torch.autocast("cpu"):
        assert act.prelu(x, 0.1, dtype=torch.float64).dtype == torch.float64
        assert torch.equal(act.prelu(x, 0.1, out), x)


def test_in_a_formula():
    def body(x, slope):
        return act.prelu(x, slope) * 2

    formula, x = act.fuse(body), tensor(3) - 0.5
    for is_on in (False, True, False):
        with torch.autocast("cpu", enabled=is_on):
            torch.testing.assert_close(formula(x, x), body(x, x))


@compiling
@pytest.mark.parametrize("is_inside", [False, True])
def test_compiled(is_inside):
    formula = act.fuse(lambda x: act.prelu(x, 0.25))

    def step(x, w):
        with torch.autocast("cpu", enabled=is_inside):
            return act.cross_entropy(x.bfloat16(), w.argmax(1)), act.prelu(x, w), formula(x)

    with torch.autocast("cpu", enabled=not is_inside):
        compare(step, [tensor(3, 4, grad=True), tensor(3, 4, seed=1, grad=True)])
