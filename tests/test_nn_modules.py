"""`actkern.nn` against PyTorch: on the samples that PyTorch tests itself with, and as modules."""

import copy
import inspect
import pickle
import warnings

import hypothesis
import pytest

from tests.harness import run_python
from tests.sampling import some

torch = pytest.importorskip("torch")

from actkern import nn  # noqa: E402
from actkern.nn.modules import OURS  # noqa: E402

FUNCTIONS = [
    name
    for name, value in vars(nn.functional).items()
    if inspect.isfunction(value) and not name.startswith("_")
]
MODULES = [ours.__name__ for ours in OURS.values()]
IN_PLACE = [
    n for n in FUNCTIONS if "inplace" in inspect.signature(getattr(nn.functional, n)).parameters
]
ARGUMENTS = {
    "GELU": ["tanh"], "LayerNorm": [6], "RMSNorm": [(4, 6)], "PReLU": [4], "LogSoftmax": [1],
    "Softmax": [0], "Softmin": [-1], "ELU": [0.5], "Hardtanh": [-0.5, 2], "Softplus": [2],
}  # fmt: skip
DEVICES = ["cpu", *[pytest.param("cuda", marks=pytest.mark.cuda)] * torch.cuda.is_available()]


@pytest.fixture(scope="module")
def infos():
    """PyTorch's OpInfos and ModuleInfos, by the name of the function or the module."""
    pytest.importorskip("expecttest")
    # The import freezes the flags of `torch.backends`, and loads its own profile for Hypothesis.
    with warnings.catch_warnings(action="ignore"), torch.backends.__allow_nonbracketed_mutation():
        from torch.testing._internal.common_methods_invocations import op_db
        from torch.testing._internal.common_modules import module_db
    hypothesis.settings.load_profile("seeded")
    found = {info.module_cls.__name__: [info] for info in module_db}
    for info in op_db:
        found.setdefault(info.name.removeprefix("nn.functional."), []).append(info)
    return found


def outcome(function, arguments, keywords, parameters=()):
    """Gives the result and every gradient. The arguments are copied, since it may write to them."""
    given = (*arguments, *keywords.values())
    leaves = [x for x in given if torch.is_tensor(x) and x.requires_grad] + [*parameters]
    first = arguments[0].clone()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Implicit dimension|size_average and reduce")
        y = function(first, *arguments[1:], **keywords)
    dy = torch.linspace(-1, 2, y.numel(), device=y.device).view(y.shape).to(y.dtype)
    slopes = torch.autograd.grad(y, leaves, dy, materialize_grads=True) if y.requires_grad else ()
    return {"y": y, "slopes": slopes, "input": first, "is the input": y is first}


def assert_agree(ours, theirs, dtype):
    tolerance = 5e-5 if dtype == torch.float32 else 1e-8
    torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance, equal_nan=True)
    assert ours["y"].is_contiguous() or not theirs["y"].is_contiguous()


@pytest.mark.one_in(2)
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_agrees_on_pytorchs_samples(infos, name, device):
    ours, theirs = getattr(nn.functional, name), getattr(torch.nn.functional, name)
    for dtype in some([torch.float32, torch.float64], name):
        torch.manual_seed(0)
        samples = [s for info in infos[name] for s in info.sample_inputs(device, dtype, True)]
        assert samples
        for sample in some(samples, name, 4):
            for variant in some([sample, sample.noncontiguous()], name):
                arguments, keywords = [variant.input, *variant.args], dict(variant.kwargs)
                expected = outcome(theirs, arguments, keywords)
                assert_agree(outcome(ours, arguments, keywords), expected, dtype)


@pytest.mark.parametrize("name", [name for name in MODULES if name != "Hardsigmoid"])  # it has none
def test_a_module_agrees_on_pytorchs_samples(infos, name):
    (info,) = infos[name]
    for dtype in some([torch.float32, torch.float64], name.lower()):
        torch.manual_seed(0)
        samples = info.module_inputs_func(info, "cpu", dtype, requires_grad=True, training=True)
        assert samples
        for sample in some(samples, name, 4):
            made, called, outcomes = sample.constructor_input, sample.forward_input, []
            for kind in (getattr(nn, name), info.module_cls):
                module = kind(*made.args, **made.kwargs).to(dtype)
                outcomes.append(outcome(module, called.args, called.kwargs, module.parameters()))
            if name == "CrossEntropyLoss":  # the mean over no rows is 0 here, and NaN there
                outcomes[1]["y"] = outcomes[1]["y"].nan_to_num()
            assert_agree(*outcomes, dtype)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_signatures_are_pytorchs(name):
    def described(function):
        return [(p.name, p.default) for p in inspect.signature(function).parameters.values()]

    theirs, ours = getattr(torch.nn.functional, name), described(getattr(nn.functional, name))
    if inspect.isbuiltin(theirs):  # which has a signature only in its docstring
        line = theirs.__doc__.strip().splitlines()[0].partition(" ->")[0]
        theirs = eval(f"lambda {line.partition('(')[2][:-1]}: None")
    assert ours == described(theirs)


def example(name):
    torch.manual_seed(0)
    modules = [getattr(library, name)(*ARGUMENTS.get(name, [])) for library in (nn, torch.nn)]
    for parameter in modules[1].parameters():
        torch.nn.init.normal_(parameter)
    modules[0].load_state_dict(modules[1].state_dict())
    labels = [torch.randint(4, (3, 6))] if name == "CrossEntropyLoss" else []
    return *modules, [torch.randn(3, 4, 6, requires_grad=True), *labels]


@pytest.mark.one_in(3)
@pytest.mark.parametrize("name", MODULES)
def test_a_module_and_its_copies_run_on_actkern(name):
    ours, theirs, arguments = example(name)
    assert isinstance(ours, type(theirs)) and repr(ours) == repr(theirs)
    expected = outcome(theirs, arguments, {}, theirs.parameters())
    assert b"actkern.nn." not in pickle.dumps(ours)
    for module in (ours, copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        assert_agree(outcome(module, arguments, {}, module.parameters()), expected, torch.float32)
        assert type(module(*arguments).grad_fn).__name__ == "ActkernBackward"


@pytest.mark.one_in(9)
@pytest.mark.filterwarnings("ignore:The .grad attribute")  # Dynamo reads it
@pytest.mark.parametrize("name", MODULES)
def test_a_module_compiles_and_exports(name):
    ours, theirs, arguments = example(name)
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    expected = outcome(theirs, arguments, {}, theirs.parameters())
    assert_agree(outcome(compiled, arguments, {}, ours.parameters()), expected, torch.float32)
    for strict in (False, True):
        program = torch.export.export(ours, tuple(arguments), strict=strict)
        assert "actkern.call" in str(program.graph)
        torch.testing.assert_close(program.module()(*arguments), expected["y"])


@pytest.mark.one_in(2)
@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("name", IN_PLACE)
def test_in_place_overwrites_its_input(name, requires_grad):
    arguments = [torch.linspace(-7.1, 7.2, 24).requires_grad_(requires_grad)]
    ours, theirs = (
        outcome(getattr(library.functional, name), arguments, {"inplace": True})
        for library in (nn, torch.nn)
    )
    assert_agree(ours, theirs, torch.float32)


@pytest.mark.parametrize("name", ["relu", "relu6", "hardtanh", "sigmoid", "tanh", "softsign"])
def test_integers_give_what_they_do_in_pytorch(name):
    x = torch.arange(-8, 9)
    expected = getattr(torch.nn.functional, name)(x)
    torch.testing.assert_close(getattr(nn.functional, name)(x), expected)


@pytest.mark.parametrize(
    "call",
    [
        lambda f, x: f.softmax(x.transpose(0, 2), 1),
        lambda f, x: f.softmax(x),
        lambda f, x: f.log_softmax(x.bfloat16(), 1, dtype=torch.float32),
        lambda f, x: f.softmin(x.double(), 1, dtype=torch.float32),
        lambda f, x: f.layer_norm(x.transpose(0, 1), [6]),
        lambda f, x: f.rms_norm(x / 1e4, [6]),
        lambda f, x: f.softplus(x, -2, 0.5),
        lambda f, x: f.cross_entropy(x, x.softmax(1), reduce=False),
        lambda f, x: f.cross_entropy(x[0, 0].detach(), torch.tensor([2])),
    ],
)
def test_what_the_samples_leave_out(call):
    arguments = [torch.randn(3, 4, 6, generator=torch.manual_seed(0), requires_grad=True)]
    ours, theirs = (
        outcome(lambda x, f=n.functional: call(f, x), arguments, {}) for n in (nn, torch.nn)
    )
    assert_agree(ours, theirs, torch.float32)


def test_the_default_eps_in_16_bits_is_pytorchs():
    x = torch.tensor([1e-3, -2e-3], dtype=torch.bfloat16)
    torch.testing.assert_close(nn.functional.rms_norm(x, [2]), torch.rms_norm(x, [2]))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda f, x: f.layer_norm(x, [4]), "does not end in"),
        (lambda f, x: f.rms_norm(x, []), "does not end in"),
        (lambda f, x: f.glu(x, 0), "cannot be halved"),
        (lambda f, x: f.prelu(x, torch.ones(6)), "for 1 channels"),
        (lambda f, x: f.hardtanh(x, 1, -1), "min_val"),
        (lambda f, x: f.cross_entropy(x, x, ignore_index=0), "probabilities"),
    ],
)
def test_what_pytorch_refuses_is_refused(call, cause):
    with pytest.raises((RuntimeError, ValueError)):
        call(torch.nn.functional, torch.ones(3, 1, 6))
    with pytest.raises(ValueError, match=cause):
        call(nn.functional, torch.ones(3, 1, 6))


def test_patch_swaps_what_is_faster_and_reports_the_rest():
    class Shifted(torch.nn.GELU):
        def forward(self, input):
            return super().forward(input) + 1

    replaced = torch.nn.Tanh()
    replaced.forward = torch.sin
    layers = [torch.nn.Linear(6, 6), torch.nn.LayerNorm(6), torch.nn.Mish(inplace=True)]
    model = torch.nn.Sequential(*layers, torch.nn.ReLU(), Shifted(), replaced)
    stock, seen, x = copy.deepcopy(model), [], torch.randn(4, 6)
    model[1].register_forward_hook(lambda module, *_: seen.append(type(module)))
    parameters = [*model.parameters()]
    assert str(nn.patch(model)).splitlines() == [
        "swapped 1 LayerNorm",
        "swapped 1 Mish",
        "left 1 ReLU: PyTorch's is as fast",
        "left 1 Shifted: it is a subclass of GELU",
        "left 1 Tanh: its forward has been replaced",
    ]
    torch.testing.assert_close(model(x), stock(x))
    assert seen == [nn.LayerNorm] and type(stock[1]) is torch.nn.LayerNorm
    assert all(a is b for a, b in zip(parameters, model.parameters(), strict=True))
    assert not nn.patch(model).swapped
    with pytest.raises(TypeError, match="not a function"):
        nn.patch(example)


def test_pytorch_and_transformers_are_imported_only_when_needed():
    run_python(
        "import sys, actkern; assert 'torch' not in sys.modules\n"
        "import torch; from actkern import nn\n"
        "assert nn.patch(torch.nn.GELU()).swapped and 'transformers' not in sys.modules"
    )
