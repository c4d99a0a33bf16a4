"""Random formulas on random shapes, layouts and types, against NumPy and PyTorch."""

import copy
import os
import random
import re
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from scipy import special

import actkern as act
from tests import random_programs as programs
from tests.harness import assert_same_bits
from tests.optional import torch
from tests.same_result import KINDS, assert_same_result, outcome

FIRST, COUNT = (int(os.environ.get(name, n)) for name, n in (("FIRST_SEED", 0), ("SEEDS", 16)))
SEEDS = range(FIRST, FIRST + COUNT)
EXTENTS = (1, 2, 3, 8, 16, 17, 70, 300, 5000)
# Each keeps its operands' magnitude, so that rounding errors stay small.
SMOOTH = (
    *("{} + {}", "{} - {}", "{} * xp.tanh({})", "{} / (1 + {} ** 2)", "xp.sin({})", "-{} * 0.3"),
    *("xp.exp(-abs({}))", "xp.log1p({} ** 2)", "xp.sqrt(2 + xp.cos({}))", "special.expit({})"),
    *("xp.where(a > 0, {}, {})", "xp.logaddexp({}, {})", "special.erf({})", "xp.arctan({})"),
)
EXACT = (
    *("{} + {}", "{} * {}", "{} // 3", "{} % 5", "xp.maximum({}, {})", "({} < {})", "abs({})"),
    *("xp.where({} == 1, {}, 2)", "xp.clip({}, 0, 9)", "xp.minimum({}, 4)", "({}).astype('i2')"),
)
REDUCTIONS = (
    "xp.mean({}, axis=axis, keepdims=True)",
    "xp.amax({}, axis=axis, keepdims=True)",
    "xp.sum({}, axis=axis, keepdims=True) / frame[axis]",
    "special.logsumexp({}, axis, keepdims=True)",
    "special.softmax({}, axis)",
    "special.log_softmax({}, axis)",
)
ENDINGS = ("{}", "{}", "xp.mean({})", "xp.mean({}, axis=axis)", "xp.amax({})", "{}[None, ...]")


def laid_out(draw, x):
    """The same values with other strides."""
    if not x.ndim or draw.random() < 0.5:
        return x
    order = draw.sample(range(x.ndim), x.ndim)
    step = draw.choice((1, 2, -1))
    room = np.zeros([x.shape[axis] * abs(step) for axis in order], x.dtype)
    view = room[(slice(None, None, step),) * x.ndim].transpose(np.argsort(order))
    view[...] = x
    return view


def drawn(seed, patterns, dtypes, results):
    """The source of a formula, the names that it reads, and its arguments."""
    draw, rng = random.Random(seed), np.random.default_rng(seed)
    frame = [draw.choice(EXTENTS) for _ in range(draw.randint(1, 3))]
    while np.prod(frame) > 30_000:
        frame[np.argmax(frame)] //= 4
    shapes = [[n if draw.random() < 0.7 else 1 for n in frame] for _ in range(3)]
    shapes[2] = shapes[2][draw.randint(0, len(frame)) :]
    arguments = [np.asarray(rng.normal(0, 2, shape)) for shape in shapes]
    arguments = [
        laid_out(draw, x.astype("i8" if patterns is EXACT else x.dtype)) for x in arguments
    ]
    arguments = [laid_out(draw, x.astype(draw.choice(dtypes))) for x in arguments]
    names, lines = ["a", "b"], ["def formula(a, b, c):", "b = b * c"]
    for i in range(draw.randint(2, 9)):
        reductions = REDUCTIONS[1:2] if patterns is EXACT else REDUCTIONS
        pattern = draw.choice(reductions if draw.random() < 0.3 else patterns)
        lines.append(f"v{i} = " + pattern.format(names[-1], draw.choice(names)))
        names.append(f"v{i}")
    endings = ENDINGS[4:] if patterns is EXACT else ENDINGS
    picked = [names[-1], *draw.choices(names, k=results - 1)]
    lines.append("return " + ", ".join(draw.choice(endings).format(name) for name in picked))
    known = {"axis": draw.randrange(-len(frame), 0), "frame": tuple(frame)}
    return "\n    ".join(lines), known, arguments


def defined(source, known, xp=np, special=special):
    namespace = {"xp": xp, "special": special, **known}
    exec(compile(source, "<drawn>", "exec"), namespace)
    return namespace["formula"]


@pytest.mark.parametrize("seed", SEEDS)
def test_values(seed):
    patterns, dtypes = (SMOOTH, ("f4", "f4", "f8")) if seed % 3 else (EXACT, "?bBhIlf")
    source, known, arguments = drawn(seed, patterns, dtypes, results=2)
    formula = defined(source, known)
    expected = formula(*arguments)
    exact = formula(*(x.astype(float) for x in arguments)) if seed % 3 else expected
    for y, model, want in zip(act.fuse(formula)(*arguments), expected, exact, strict=True):
        assert (y.dtype, y.shape) == (model.dtype, model.shape), source
        is_single = any(x.dtype == "f4" for x in arguments)
        tolerance = 0 if patterns is EXACT else 3e-5 if is_single else 1e-12
        np.testing.assert_allclose(y, want, tolerance, tolerance, err_msg=source)


@pytest.mark.parametrize("seed", SEEDS[: COUNT // 2])
def test_gradients(seed):
    source, known, arguments = drawn(seed, SMOOTH, ["f8"], results=1)
    leaves = [torch.tensor(x.copy(), requires_grad=True) for x in arguments]
    y = defined(source.replace("keepdims", "keepdim"), known, torch, torch.special)(*leaves)
    dy = np.random.default_rng(seed).normal(size=y.shape)
    expected = torch.autograd.grad(y, leaves, torch.tensor(dy), materialize_grads=True)
    found = act.bwd(defined(source, known), (0, 1, 2))(dy, *arguments)
    for slope, want in zip(found, expected, strict=True):
        np.testing.assert_allclose(slope, want.numpy(), 1e-9, 1e-10, err_msg=source, strict=True)


def chained(draw, patterns, count):
    """The lines of a formula in which each value comes of the one before, and their names."""
    names, lines = ["a", "b"], ["def formula(a, b):"]
    for i in range(count):
        pattern, operands = draw.choice(patterns), [names[-1], draw.choice(names)]
        if pattern.count("{}") == 2:
            draw.shuffle(operands)
        lines.append(f"v{i} = " + pattern.format(*operands))
        names.append(f"v{i}")
    return lines, names


ON_CONTAINERS = (
    *(
        "{} + {}",
        "{} - {}",
        "{} * {}",
        "{} / {}",
        "2 - {}",
        "{} * 0.5",
        "-{}",
        "abs({})",
        "{} ** 2",
    ),
    *(
        "({} > 0) * {}",
        "{} // 2",
        "{} * xp.float64(2)",
        "xp.tanh({})",
        "xp.log({})",
        "act.relu({})",
    ),
    *("xp.maximum({}, {})", "xp.where(a > 0, {}, {})", "xp.asarray({})", "{}.clip(0, 2)"),
    *("{} - {}.mean()", "{} * b.var()", "{} + a.sum(axis=0)", "xp.isnan({}) + 1"),
)


@pytest.mark.cpu_only
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "csr_matrix"])
@pytest.mark.parametrize("seed", SEEDS[: COUNT // 4])
def test_containers(seed, kind):
    draw, rng = random.Random(f"{seed} {kind}"), np.random.default_rng(seed)
    expected = None
    while expected is None:
        lines, names = chained(draw, ON_CONTAINERS, draw.randint(1, 3))
        source = "\n    ".join([*lines, f"return {names[-1]}, {draw.choice(names[2:])}"])
        formula = defined(source, {"act": act})
        types = [draw.choice(("f4", "f8", "i4"))] * 3 + ["f4", "i8"]
        a, b = (KINDS[kind](rng.integers(-8, 8, (3, 3)) / 2, draw.choice(types)) for _ in "ab")
        expected = outcome(formula, a, b)
    assert_same_result(act.fuse(formula)(a, b), expected, source)


# NumPy rounds each of these correctly, so a decision that they feed has one right answer.
ROUNDED = (
    "{} + {}",
    "{} - {}",
    "{} * {}",
    "{} / {}",
    "{} * 0.1",
    "{} + 0.3",
    "{} * 900",
    "abs({})",
)
DECISIONS = (
    *("{} > {}", "{} == {}", "xp.isfinite({})", "xp.floor({})", "xp.rint({})", "xp.sign({})"),
    *("xp.where({}, 1, 0)", "{}.astype(bool)", "xp.logical_not({})", "xp.round({}, 1) < 0.7"),
    *("xp.where(abs({0}) < 999, {0}, 0).astype('i4')", "{}.astype('f4') >= 0.5"),
)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", SEEDS[: COUNT // 2])
def test_decisions_on_16_bit_floats(seed):
    draw, rng = random.Random(seed), np.random.default_rng(seed)
    # With bfloat16, NumPy widens what meets a Python float.
    dtype, patterns = (np.float16, ROUNDED) if seed % 4 else (ml_dtypes.bfloat16, ROUNDED[:4])
    lines, names = chained(draw, patterns, draw.randint(2, 5))
    decisions = draw.sample(DECISIONS if seed % 4 else DECISIONS[:9], 4)
    results = (pattern.format(names[-1], draw.choice(names)) for pattern in decisions)
    source = "\n    ".join([*lines, "return " + ", ".join(results)])
    a, b = (rng.normal(size=(2, 500)) * 10.0 ** rng.integers(-4, 4, (2, 500))).astype(dtype)
    formula = defined(source, {})
    for y, want in zip(act.fuse(formula)(a, b), formula(a, b), strict=True):
        assert_same_bits(y + y.dtype.type(0), want + want.dtype.type(0))  # less the sign of 0


@pytest.mark.parametrize("seed", SEEDS[: COUNT // 4])
def test_a_result_that_is_not_used_adds_nothing(seed):
    draw, rng = random.Random(seed), np.random.default_rng(seed)
    lines, names = chained(draw, SMOOTH, draw.randint(2, 5))
    wild = draw.choice(("xp.sqrt({} * 0)", "xp.log(-abs({}))", "1 / ({} * 0)")).format(names[-1])
    source = "\n    ".join([*lines, f"return {wild}, {names[-1]} + a * b"])
    arguments, dy = rng.normal(size=(2, 9)), rng.normal(size=9)
    leaves = [torch.tensor(x, requires_grad=True) for x in arguments]
    y = defined(source, {}, torch, torch.special)(*leaves)[1]
    expected = torch.autograd.grad(y, leaves, torch.tensor(dy))
    fused = act.fuse(defined(source, {}))
    direct = act.bwd(fused, (0, 1))((None, dy), *arguments)
    followed = torch.autograd.grad(fused(*leaves)[1], leaves, torch.tensor(dy))
    np.testing.assert_allclose([direct, followed], [expected] * 2, 1e-9, 1e-10, err_msg=source)


def surroundings(size, convert=np.asarray):
    table = np.linspace(0.5, 1, size * size).reshape(size, size)
    holder = SimpleNamespace(array=table[::-1].copy())
    return {"np": np, "act": act, "TABLE": convert(table), "HOLDER": holder}


@pytest.mark.parametrize("seed", SEEDS[: COUNT // 2])
def test_programs(seed, always_recorded):
    """Their results, what they write, and which results share memory with an argument."""
    draw = random.Random(seed)
    kinds = (*programs.SHARED, programs.OF_NUMPY, programs.OF_NUMPY)
    source, size = programs.source_of(draw, kinds, draw.randint(3, 10)), draw.choice((3, 4, 19))
    plain, own = surroundings(size), surroundings(size)
    formula, fused = defined(source, plain), act.fuse(defined(source, own))

    def observed(function, known, arguments):
        results = function(*arguments)
        arrays = [*arguments[:3], known["TABLE"], known["HOLDER"].array]
        shared = [np.shares_memory(y, x) for y in results for x in arrays]
        return [*results, *arrays, np.array(shared)]

    usual = draw.choice(programs.ALIASES)
    for call, aliases in enumerate([usual, usual, draw.choice(programs.ALIASES), usual]):
        message, given = f"call {call} on {aliases}\n{source}", ([seed, call], size, aliases)
        expected = outcome(observed, formula, plain, programs.arguments_of(*given))
        if expected is None:  # as for a write to a diagonal
            with pytest.raises(ValueError, match="read-only"):
                fused(*programs.arguments_of(*given))
            return
        found = observed(fused, own, programs.arguments_of(*given))
        for y, want in zip(found, expected, strict=True):
            assert type(y) is type(want), message
            np.testing.assert_allclose(y, want, 1e-9, 1e-9, err_msg=message, strict=True)


def gradients_by_pytorch(source, arguments, dys):
    """Gives None where the two libraries read the program differently. Variables act as copies."""
    size = len(arguments[0])
    leaves = [torch.tensor(np.array(x), requires_grad=True) for x in arguments[:4]]
    twin = source.replace("xp.asarray", "torch.as_tensor")
    twin = defined(twin, {"torch": torch, **surroundings(size, torch.tensor)}, torch, torch.special)
    try:
        expected = defined(source, surroundings(size))(*map(copy.copy, arguments))
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):
            ys = twin(*(leaf.clone() for leaf in leaves), torch.tensor(arguments[4]))
            total = sum(
                (y * torch.tensor(np.array(dy))).sum() for y, dy in zip(ys, dys, strict=True)
            )
            slopes = torch.autograd.grad(total, leaves, materialize_grads=True)
    except (RuntimeError, ValueError):  # PyTorch refuses most writes that overlap their source
        return None
    agree = all(np.allclose(y.detach().numpy(), want) for y, want in zip(ys, expected, strict=True))
    return [slope.numpy() for slope in slopes] if agree else None


@pytest.mark.filterwarnings("ignore:Converting a tensor")
@pytest.mark.parametrize("seed", SEEDS[: COUNT // 4])
def test_gradients_of_programs(seed):
    """A gradient is right, or else refused for a cause that the manual names."""
    draw, rng, checked = random.Random(seed), np.random.default_rng(seed), 0
    while not checked:
        source = programs.source_of(draw, programs.SHARED, draw.randint(3, 8))
        size, aliases = draw.choice((3, 4, 19)), draw.choice(programs.ALIASES)
        backward = act.bwd(defined(source, surroundings(size)), (0, 1, 2, 3))
        for call in range(3):
            arguments = programs.arguments_of([seed, call], size, aliases)
            dys = *rng.normal(size=(2, size, size)), rng.normal(size=size), rng.normal()
            expected = gradients_by_pytorch(source, arguments, dys)
            if expected is None:
                break
            try:
                found = backward(dys, *arguments)
            except TypeError as refusal:
                causes = "this write|Python number|cumsum has no|still needs"
                assert re.search(f"line .*({causes})", str(refusal)), source
                break
            for slope, want in zip(found, expected, strict=True):
                np.testing.assert_allclose(slope, want, 1e-8, 1e-9, err_msg=source, strict=True)
            checked += 1
