"""A PyTorch function gives, decorated, what it gives undecorated, and so do its gradients."""

import json
import math
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from textwrap import indent

import numpy as np
import pytest

import actkern as act
from actkern.fusion import stored, trees
from actkern.fusion.playback import play
from tests.gpu_libraries import PyTorch
from tests.harness import normal

torch = pytest.importorskip("torch")
F = torch.nn.functional
pytestmark = pytest.mark.usefixtures("always_recorded")

# Each is one kernel, or a row's worth of them, with no step of PyTorch's.
FUSED = [
    "x = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + k)",
    "x = F.silu(x) + F.gelu(y) - F.gelu(x, approximate='tanh') * x.sigmoid() + torch.tanh(y)",
    "x = F.relu(x) + F.leaky_relu(x, 0.2) + F.elu(x) + F.softplus(x, 2, 1) + F.logsigmoid(y)",
    "x = F.mish(x) + F.selu(x) + F.relu6(x * 6) + F.softsign(y) + torch.erf(x) + x.sign()",
    "x = torch.where(x > y, x, k) + x.where(x < 0, y) + x.masked_fill(x > 0.5, -2)",
    "x = torch.where(x > 0, 1.0, 0), torch.where(x > 0, 1, 2), torch.where(x > 0, y.double(), x)",
    "x = x.clamp(min=0) + torch.clamp(x, -k, 1) + x.clamp_max(y) + torch.max(x, y) + x.min(y)",
    "x = x.softmax(-1) + F.softmax(x, dim=1, dtype=torch.float64) + torch.log_softmax(x, 1)",
    "x = x.var(dim=1) + torch.std(x, 1, False) + x.amax(-1) + torch.logsumexp(x, dim=[1])",
    "x = torch.sum(x, (0, 1)), (x > 0).sum(dim=1), x.sum(1, True), (x > 1).any(dim=0)",
    "x = F.normalize(x) + x.norm(dim=-1, keepdim=True) + torch.linalg.vector_norm(y)",
    "x = F.layer_norm(x, (6,), y, y) + F.rms_norm(x, [6], y)",
    "x = x.double().exp().to(x.dtype) + (x * 3).long() + y.type_as(x) + x.detach().half()",
    "x = torch.add(x, y, alpha=k).mul(2).div(y.abs() + 1).neg() + torch.addcmul(x, x, y, value=3)",
    "x = torch.lerp(x, y, 0.75) + torch.ones_like(x) + torch.full_like(y, k) + x.square().round()",
    "x = x * x.detach() + y.unsqueeze(0) + (x * 2).detach().exp() + x.sum(1).unsqueeze(-1)",
    "x = (x * 2).detach() + 1, torch.zeros_like(x)",
    "z = x * 2; z.mul_(y).add_(x, alpha=k).clamp_(max=1); F.relu(z, inplace=True); x = z + 1",
    "z = x * 2; x = z.to(z.device) * z.size(-1) * z.dim() * z.numel() + z.requires_grad",
    "x = torch.atan2(x, y) + x.abs().log1p() + torch.logaddexp(x, y) + x.isfinite()",
    "x = F.hardtanh(x) + F.hardsigmoid(x * 3) + F.hardswish(x * 3) + F.celu(x) + x.clip(0, 1)",
    "z = x.masked_fill(x > 1, torch.nan); x = z.nansum(1) + torch.nanmean(z, dim=1)",
    "x = F.cross_entropy(x * y, (x > 0).sum(1) % 6, ignore_index=2, label_smoothing=0.1)",
]
WITH_STEPS = [
    "a, b = (x * 2).chunk(2, dim=-1); x = F.silu(a) * b",
    "x = torch.cat((x * 2, -x, x), dim=-1) + 1, torch.stack([x + y, x * y], 1)",
    "x = x * y.cos() + torch.cat((-x[..., 3:], x[..., :3]), dim=-1) * y.sin().unsqueeze(0)",
    "a, b = x.chunk(2, -1); z = torch.cat([a * b, a - y[:3]], 1) * k; x = z - z.mean(), z",
    "z = torch.cat([x * 2, x - x.amax()], -1); x = torch.cat([z, z.exp()], -1).tanh() + y[0]",
    "z = x.clone(); z[1:] = torch.cat((x[1:, 3:], x[1:, :3]), -1) * y; x = z",
    "x = torch.cat((x[:, :1], x[:, 1:2] > 0), 1), torch.cat((x[:, 1:2], x[:, :1]), 1) * x[:, :2]",
    "z = torch.cat((x.detach()[:, 3:], x[:, :3]), -1); z += x; x = z[None] * z.sum(0)",
    "a = -x[:, 3:]; c = torch.cat((a, x[:, :3]), -1); x = c * y, (c * 2).long().float(), a.sum(0)",
    "c = torch.cat((x[:, 3:], x[:, :3]), -1) * (k + 1); x = np.where(c.detach() > 0, 1, 2), c * y",
    "x = torch.from_numpy(np.where(x.detach() > 0, 1, 2)) + x.var()",
    "x = torch.tanh(x @ x.T + 1) @ torch.sort(x * k, dim=0).values",
    "x = x.max(dim=1).values * 2, x.max(1)[1] + 1, (x * 2).min(axis=0).indices",
    "x = torch.exp((x * 3).long()) + (x > 0).float().cumsum(1)",
    "z = x * 2; z[0] = y * 3; z[:, 1] *= k; x = z * z",
    "z = x * 2; w = z.view(3, 8); w.mul_(2); x = z + 1",
    "z = x.clone(); z[z < 0] = 0; z[x > 1] *= 2; x = z.exp()",
    "z = torch.zeros_like(x); m = x > 0; z[m] = torch.log(x[m]); x = z, x[m].sum(), x[~m] * 2",
    "z = x * 2; same = z.float(); same += 1; d = z.detach(); x = z * d",
    "h = x @ torch.eye(6, device=x.device); h *= torch.sigmoid(h); x = h",
    "h = x.cumsum(0); a = (h + y).flip(0); h.add_(1); x = a * h",
    "v = x[None]; a = x * 2\nwith torch.no_grad(): b = v.cumsum(1) * a\nx = a * b + v, b",
    "a = x + y\nwith torch.no_grad(): y -= k * x.sum(0); x.mul_(2)\nx = a",
    "with torch.autocast(x.device.type, torch.bfloat16): z = (x * 2) @ x.T\nx = z.float() + 1",
    "x = x * 2 if (x * y).sum() > 0 else x.exp(); x = x * y.max().item()",
    "m = y.detach() * 2; a = x * m; x = a.cumsum(0), m.cpu().numpy() + 1",
    "x = isinstance(x * 2, torch.Tensor), torch.is_tensor(x + 1), (x * 2).shape.numel()",
    "x = x.reshape(2, 12).transpose(0, 1).contiguous() * torch.arange(2, device=x.device)",
    "x = x * (k * x.new_ones(6)) + torch.tensor(2.0, dtype=torch.float64)",
]


def function_of(line, **names):
    namespace = {"torch": torch, "F": F, "np": np, "__name__": __name__, **names}
    exec(f"def f(x, y, k):\n{indent(line, '    ')}\n    return x", namespace)
    return namespace["f"]


def tensors(seed, requires_grad, put=torch.from_numpy):
    x, y = normal((4, 6), np.float32, seed=seed), normal(6, np.float32, seed=seed + 1)
    x[0, :3] = 0, 1, -0.5  # where slopes have corners
    return [put(values).requires_grad_(requires_grad) for values in (x, y)]


def outcome(function, arguments):
    """Gives the results, the arguments afterwards, and the gradients."""
    results = trees.leaves(function(*arguments, 0.5))
    moving = [y for y in results if torch.is_tensor(y) and y.requires_grad]
    if moving:
        weights = [torch.linspace(1, 2, y.numel()).reshape(y.shape).to(y.device) for y in moving]
        torch.autograd.backward(
            moving, [w.to(y.dtype) for w, y in zip(weights, moving, strict=True)]
        )
    return results, arguments, [x.grad for x in arguments]


def assert_alike(found, expected):
    for y, want in zip(trees.leaves(found), trees.leaves(expected), strict=True):
        if want is None:  # an argument that has no part in the result
            assert y is None or not y.any()
        elif torch.is_tensor(want):
            assert y.requires_grad == want.requires_grad
            torch.testing.assert_close(y.cpu(), want.cpu(), rtol=2e-5, atol=2e-5)
        else:
            assert type(y) is type(want)
            np.testing.assert_allclose(y, want, rtol=1e-5)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("line", FUSED + WITH_STEPS)
def test_decorating_changes_nothing(line):
    plain = function_of(line)
    fused = act.fuse(plain, strict=line in FUSED)
    for seed, requires_grad in enumerate([False, False, True, True]):
        expected = outcome(plain, tensors(seed, requires_grad))
        assert_alike(outcome(fused, tensors(seed, requires_grad)), expected)


@pytest.mark.parametrize("line", FUSED)
def test_a_stored_tape_plays_back(line):
    plain, arguments = function_of(line), (*tensors(0, False), 0.5)
    recording, _ = act.fuse(plain).recording(arguments, {})
    data = json.dumps(stored.to_data(stored.version_of(recording.tape, recording.numbers)))
    formula = stored.from_data(json.loads(data)).formula
    assert_alike(play(formula.tape, formula.numbers, arguments), plain(*arguments))


@pytest.mark.cuda
@pytest.mark.parametrize("line", [FUSED[0], FUSED[4], *WITH_STEPS[:4], WITH_STEPS[15]])
def test_decorating_changes_nothing_on_a_gpu(gpu, monkeypatch, line):
    library, plain = PyTorch(gpu, monkeypatch), function_of(line)
    fused = act.fuse(plain)
    # On the emulator, PyTorch's own backward passes leave their results on the host.
    has_gradient = gpu is None or line in (*FUSED, WITH_STEPS[2])
    for seed, requires_grad in enumerate([False, has_gradient, has_gradient]):
        expected = outcome(plain, tensors(seed, requires_grad))
        assert_alike(outcome(fused, tensors(seed, requires_grad, library.put)), expected)


class Norm(torch.nn.Module):
    def __init__(self, weight):
        super().__init__()
        self.weight, self.epsilon = torch.nn.Parameter(weight), 1e-6

    def forward(self, states):
        own_type = states.dtype
        states = states.to(torch.float32)
        states = states * torch.rsqrt(states.pow(2).mean(-1, keepdim=True) + self.epsilon)
        return self.weight * states.to(own_type)


class Gelu(torch.nn.Module):
    def forward(self, x):
        inner = math.sqrt(2.0 / math.pi) * (x + 0.044715 * torch.pow(x, 3.0))
        return 0.5 * x * (1.0 + torch.tanh(inner))


def turned(x):
    first, second = x[..., : x.shape[-1] // 2], x[..., x.shape[-1] // 2 :]
    return torch.cat((-second, first), dim=-1)


def rotary(q, k, cos, sin, unsqueeze_dim=1):
    cos, sin = cos.unsqueeze(unsqueeze_dim), sin.unsqueeze(unsqueeze_dim)
    return q * cos + turned(q) * sin, k * cos + turned(k) * sin


def layer(name, put):
    """Gives a layer of a language model with its arguments."""
    x = put(normal((2, 5, 4, 16))).requires_grad_()
    if name == "rotary":
        keys = put(normal((2, 5, 2, 16), seed=1)).transpose(1, 2).requires_grad_()
        return rotary, (
            x.transpose(1, 2),
            keys,
            put(normal((2, 5, 16), seed=2)),
            put(normal((2, 5, 16), seed=3)),
        )
    module = Gelu() if name == "gelu" else Norm(put(normal(16, seed=1)))
    return module.requires_grad_(name != "frozen norm"), (x,)


@contextmanager
def counted(gpu, launches):
    """Expects so many of our kernels, and no operator of PyTorch's that touches an element."""
    profiler = torch.autograd.profiler.profile()
    with profiler, gpu.recording() if gpu else nullcontext() as log:
        yield
    free = (
        "empty",
        "view",
        "slice",
        "as_strided",
        "unsqueeze",
        "detach",
        "alias",
        "resolve",
        "lift",
    )
    names = [event.name for event in profiler.function_events if event.name.startswith("aten::")]
    assert [name for name in names if not any(word in name for word in free)] == []
    assert gpu is None or len(log.launches) == launches


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("name", "forward", "backward"),
    [("gelu", 1, 1), ("frozen norm", 1, 1), ("norm", 1, 2), ("rotary", 2, 2)],
)
def test_a_layer_as_written_is_one_kernel_each_way(gpu, monkeypatch, name, forward, backward):
    """A rotation has one for q and one for k, and a norm's weight has one for its own gradient."""
    library = PyTorch(gpu, monkeypatch)
    plain, own = layer(name, torch.from_numpy)
    function, arguments = layer(name, library.put)
    fused, expected = act.fuse(function), trees.leaves(plain(*own))
    seeds = [normal(y.shape, seed=4) for y in expected]
    slopes = torch.autograd.grad(expected, own[: len(seeds)], [*map(torch.from_numpy, seeds)])
    seeds = [*map(library.put, seeds)]
    for _ in range(2):
        with counted(gpu, forward):
            found = trees.leaves(fused(*arguments))
        with counted(gpu, backward):
            found_slopes = torch.autograd.grad(found, arguments[: len(seeds)], seeds)
        assert_alike((found, found_slopes), (expected, slopes))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", ["gelu", "norm", "rotary"])
def test_a_layer_keeps_its_types_and_strides(name, dtype):
    function, arguments = layer(name, lambda x: torch.from_numpy(x).to(getattr(torch, dtype)))
    with torch.autocast("cpu"):
        found, expected = act.fuse(function)(*arguments), function(*arguments)
    for y, want in zip(trees.leaves(found), trees.leaves(expected), strict=True):
        assert y.stride() == want.stride()
        torch.testing.assert_close(y, want, rtol=0.02, atol=0.1 if dtype == "bfloat16" else 1e-5)


@pytest.mark.parametrize("line", [FUSED[0], FUSED[15], FUSED[18], WITH_STEPS[2]])
def test_a_compiled_function_agrees(line):
    plain = function_of(line)
    fused = act.fuse(plain)
    torch.compiler.reset()
    compiled = torch.compile(lambda *x: fused(*x), backend="aot_eager", fullgraph=line in FUSED)
    assert_alike(outcome(compiled, tensors(0, True)), outcome(plain, tensors(0, True)))


class Tracker(torch.nn.Module):
    """It changes its own tensors after it has used them."""

    def __init__(self):
        super().__init__()
        self.linear, self.norm = torch.nn.Linear(6, 6), torch.nn.BatchNorm1d(6)
        self.activation = torch.nn.ReLU(inplace=True)
        self.register_buffer("level", torch.ones(6))

    def advance(self):
        self.level.add_(1)

    def forward(self, x, y, k):
        before = x + self.level + self.norm.running_mean
        self.advance()
        hidden = self.activation(self.norm(self.linear(x * y)))
        with torch.no_grad():
            scale = hidden + k
        return before + hidden * scale - self.level + self.norm.running_mean


@pytest.mark.parametrize("pick", [lambda module: module, lambda module: module.forward])
def test_a_module_keeps_its_state_and_its_gradients(pick):
    plain = Tracker()
    other = deepcopy(plain)
    fused = act.fuse(pick(other))
    for seed in range(2):
        assert_alike(outcome(fused, tensors(seed, True)), outcome(plain, tensors(seed, True)))
        assert_alike(
            [*other.buffers(), other.linear.weight.grad],
            [*plain.buffers(), plain.linear.weight.grad],
        )


def test_a_body_that_passes_on_a_shape_or_a_memory_format_is_replayed():
    def plain(x):
        groups = x.reshape(len(x), 2, -1)
        centred = (groups - groups.mean(-1, keepdim=True)).reshape(x.shape)
        return centred.contiguous(memory_format=torch.channels_last).tanh()

    fused = act.fuse(plain)
    for shape in [(2, 4, 3, 5), (2, 4, 3, 5), (2, 4, 5, 3)]:
        x = torch.from_numpy(normal(shape))
        torch.testing.assert_close(fused(x), plain(x), check_stride=True)
        assert "runs again" not in str(act.explain(fused, x))


def test_a_size_as_an_argument_or_a_result_is_right_in_each_call():
    def plain(x, shape):
        y = x.tanh().reshape(shape)
        return y, y[y > 0].size()

    fused = act.fuse(plain)
    for seed, shape in enumerate([(2, 6), (2, 6), (3, 4), (2, 6)]):
        x = torch.from_numpy(np.random.default_rng(seed).normal(size=12))
        (y, size), (expected, expected_size) = (f(x, torch.Size(shape)) for f in (fused, plain))
        torch.testing.assert_close(y, expected)
        assert size == expected_size


@pytest.mark.parametrize("line", [FUSED[18], WITH_STEPS[2], WITH_STEPS[11]])
def test_a_replay_obeys_the_modes_around_it(line):
    plain = function_of(line)
    fused = act.fuse(plain)
    modes = nullcontext, torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")
    for mode in (*modes, nullcontext):
        arguments = (*tensors(0, True), 0.5)
        with mode():
            found, expected = fused(*arguments), plain(*arguments)
        assert found.requires_grad == expected.requires_grad
        torch.testing.assert_close(found, expected, rtol=0.02, atol=0.05)
