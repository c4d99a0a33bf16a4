"""A compiled formula is never stale, and its two passes see the same settings."""

import math
import random
from types import SimpleNamespace

import numpy as np
import pytest

import actkern as act
from tests.optional import torch
from tests.torch_calls import assert_identical, compare, compiling, tensor

# After a graph break, Dynamo itself reads the `grad` of a tensor that is not a leaf.
pytestmark = [compiling, pytest.mark.filterwarnings("ignore:The .grad attribute")]


def compiled(function, fullgraph=True, backend="aot_eager"):
    torch._dynamo.reset()
    return torch.compile(function, backend=backend, fullgraph=fullgraph)


FORMULAS = {
    "broadcast": lambda x, w: act.gelu(x + w) * w,
    "itself": lambda x, w: x,
    "rows": lambda x, w: (x - x.mean(axis=-1, keepdims=True)) * w,
    "columns": lambda x, w: (x * w).sum(axis=0),
    "outer": lambda x, w: (x[:, :, None] - w).sum(axis=1),
    "several": lambda x, w: (x * w, x.sum(), x > w),
    "twice": lambda x, w: (y := x * w, y),
    "a tuple of one": lambda x, w: (act.softmax(x * w),),
    "a width": lambda x, w: x * w / math.sqrt(x.shape[-1]),
    "a count of rows": lambda x, w: (x * w).sum(axis=0) / x.shape[0],
    "a branch on a width": lambda x, w: x.sum(axis=-1) if x.shape[-1] > 4 else x * w,
}


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_each_kind_of_formula(backend):
    formulas = [*map(act.fuse, FORMULAS.values())]
    shapes = [(3, 3), (4, 5), (6, 4)][: 1 if backend == "inductor" else None]
    calls = [(tensor(n, m).T.requires_grad_(), tensor(n, seed=1, grad=True)) for m, n in shapes]
    compare(lambda x, w: [formula(x, w) for formula in formulas], *calls, backend=backend)


@pytest.mark.parametrize("name", ["broadcast", "outer", "a width", "a count of rows"])
def test_changing_rows_compile_twice(name):
    formula = act.fuse(FORMULAS[name])
    calls = [(tensor(rows, 4, grad=True), tensor(4)) for rows in range(2, 8)]
    assert compare(lambda x, w: formula(x, w), *calls) == 2


def test_a_changing_argument_compiles_twice_unless_it_decides():
    scaled = act.fuse(lambda x, k, n: x * k + n)
    calls = [(tensor(3, grad=True), 1 / n, n) for n in range(2, 8)]
    assert compare(lambda *values: scaled(*values), *calls) == 2
    chosen = act.fuse(lambda x, k, axis: x.sum(axis) * math.log(k))
    calls = [(tensor(2, 3, grad=True), 1 / n, n % 2) for n in range(2, 7)]
    compare(lambda *values: chosen(*values), *calls)


@pytest.mark.parametrize("kind", [float, int, np.float32])
@pytest.mark.parametrize("holder", ["attribute", "dict"])
def test_a_backward_pass_sees_the_number_that_its_forward_pass_saw(holder, kind):
    settings, table, x = SimpleNamespace(), {}, tensor(2, grad=True)
    read = (lambda: settings.k) if holder == "attribute" else (lambda: table["k"])
    formula = act.fuse(lambda x: (x * (read() - 1)).sum())
    step, losses = compiled(lambda x: formula(x)), []
    with torch._dynamo.config.patch(recompile_limit=2):
        for k in range(2, 12):
            settings.k = table["k"] = kind(k)
            losses.append(step(x))
            assert_identical(losses[-1], formula(x))
    sum(losses).backward()
    assert x.grad.tolist() == [55, 55]


def test_a_setting_that_changes_a_shape_or_a_type():
    settings, x = SimpleNamespace(), torch.ones(2, 7)
    formula = act.fuse(lambda x: act.exp(x.sum(settings.axis), dtype=settings.dtype))
    step = compiled(lambda x: formula(x) + 0)
    for settings.axis, settings.dtype in [(0, "f4"), (1, "f4"), (1, "f8"), (0, "f4")]:
        assert_identical(step(x), formula(x))


factor = 1.0


@pytest.mark.parametrize("holder", ["attribute", "dict", "cell", "global", "module"])
def test_a_setting_that_the_compiled_function_changes(holder, monkeypatch):
    settings, table, cell = SimpleNamespace(k=1.0), {"k": 1.0}, 1.0
    module = torch.nn.Module()
    module.gain = 1.0
    monkeypatch.setitem(globals(), "factor", 1.0)
    formula = act.fuse(lambda x: x * settings.k * table["k"] * cell * factor * module.gain)

    def step(x):
        global factor
        nonlocal cell
        if holder == "attribute":
            settings.k += 1
        elif holder == "dict":
            table["k"] += 1
        elif holder == "cell":
            cell += 1
        elif holder == "global":
            factor += 1
        else:
            module.gain += 1
        return formula(x)

    step = compiled(step, fullgraph=False)
    assert [step(torch.ones(1)).item() for _ in range(3)] == [2, 3, 4]


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_an_array_that_the_compiled_function_changes(library):
    count = np.zeros(1) if library == "numpy" else torch.zeros(1)
    formula = act.fuse(lambda x: x * float(count[0]))

    def step(x):
        count[0] += 1
        return formula(x)

    step = compiled(step, fullgraph=False)
    assert [step(torch.ones(1)).item() for _ in range(3)] == [1, 2, 3]


def test_a_property_is_read_once_in_each_call():
    class Counting(torch.nn.Module):
        calls = 0

        @property
        def turn(self):
            self.calls += 1
            return self.calls

        @act.fuse
        def forward(self, x):
            return x * self.turn

    module = Counting()
    step = compiled(lambda x: module(x) + 0, fullgraph=False)
    assert [step(torch.ones(1)).item() for _ in range(3)] == [1, 2, 3]


def test_what_else_the_body_does_happens_once_in_each_call():
    draws, x = [], torch.ones(1, requires_grad=True)

    @act.fuse
    def noisy(x):
        draws.append(random.uniform(1, 2))
        return x * draws[-1]

    step = compiled(lambda x: noisy(x) + 0, fullgraph=False)
    results = [step(x) for _ in range(3)]
    sum(results).backward()
    assert [y.item() for y in results] == pytest.approx(draws)
    assert x.grad.item() == pytest.approx(sum(draws))


def test_a_method():
    class Scaled(torch.nn.Module):
        gain = 2.0

        @act.fuse
        def forward(self, x):
            return act.tanh(x) * self.gain

    first, second, x = Scaled(), Scaled(), tensor(3)
    step = compiled(lambda module, x: module(x) + 0)
    for second.gain in (3.0, 4.0):
        for module in (first, second):
            torch.testing.assert_close(step(module, x), x.tanh() * module.gain)


@pytest.mark.parametrize("is_returned", [False, True])
def test_a_result_that_is_not_used_contributes_nothing(is_returned):
    formula, x = (
        act.fuse(lambda x: (3 * x, act.sqrt(x))),
        torch.tensor([0.0, -1], requires_grad=True),
    )
    compiled(lambda x: formula(x)[: 2 if is_returned else 1])(x)[0].sum().backward()
    assert x.grad.tolist() == [3, 3]


def test_gradients_that_are_called_directly():
    slope, both = act.bwd(lambda x: x * act.tanh(x)), act.value_and_grad(lambda x: (x * x).sum())
    compare(lambda x: (slope(2 * x, x), both(x)), [tensor(3)], [tensor(4)])
    of_op = act.bwd(act.softmax)
    compare(lambda x: of_op(2 * x, x, axis=0) + 1, [tensor(3, 2)], [tensor(4, 2)], fullgraph=False)


def test_out():
    step = act.fuse(lambda p, v: (p - v, v / 2))
    p, v = torch.ones(2), torch.ones(2)
    compiled(lambda p, v: step(p, v, out=(p, v)))(p, v)
    assert (p.tolist(), v.tolist()) == ([0, 0], [0.5, 0.5])


def test_inductors_disk_cache_serves_no_other_formula():
    counters = pytest.importorskip("torch._dynamo.utils").counters

    for function in (act.tanh, act.sin, act.tanh):
        formula = act.fuse(lambda x, function=function: 2 * function(x))
        hits, x = counters["inductor"]["fxgraph_cache_hit"], tensor(3)
        step = compiled(lambda x, formula=formula: formula(x), backend="inductor")
        assert_identical(step(x), 2 * function(x))
    assert counters["inductor"]["fxgraph_cache_hit"] > hits
