"""A PyTorch function gives, decorated, what it gives undecorated, and so do its gradients."""

import json
from textwrap import indent

import numpy as np
import pytest

import actkern as act
from actkern.fusion import stored, trees
from actkern.fusion.playback import play
from tests.harness import normal

torch = pytest.importorskip("torch")
F = torch.nn.functional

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
]
WITH_STEPS = [
    "a, b = (x * 2).chunk(2, dim=-1); x = F.silu(a) * b",
    "x = torch.cat((x * 2, -x, x), dim=-1) + 1, torch.stack([x + y, x * y], 1)",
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


def function_of(line):
    namespace = {"torch": torch, "F": F, "np": np, "__name__": __name__}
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
