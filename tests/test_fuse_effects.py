"""The Python in a formula runs once in each call, and a dropped formula leaves nothing behind."""

import gc
import inspect
import pickle
import random
import weakref
from collections import deque
from contextlib import nullcontext
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special

import actkern as act
from actkern.calls import plans
from actkern.targets.cpu import compiler
from tests.harness import assert_same_bits
from tests.optional import torch

X = np.array([0.5, 1.0, 2.0])
evaluations = 0


def counted_loss(w, power):
    global evaluations
    evaluations += 1
    return special.logsumexp(w * _weight()) * (2 if power > 1 else 1)


def _weight():
    return evaluations


def test_a_global_is_counted_once_in_each_call():
    global evaluations
    evaluations, fit = 0, act.value_and_grad(counted_loss)
    for count in (1, 2, 3):
        loss, slope = fit(X, 2)
        assert evaluations == count
        np.testing.assert_allclose(loss, 2 * special.logsumexp(X * count))
        np.testing.assert_allclose(slope, 2 * count * special.softmax(X * count))


def test_a_nonlocal_a_list_and_an_attribute():
    def history(decorate):
        steps, log, state = 0, [], SimpleNamespace(count=0)

        def decayed(x, terms):
            nonlocal steps
            steps += 1
            state.count += 2
            log.append(steps)
            return sum(np.asarray(x) / steps for _ in range(terms))

        f = decorate(decayed)
        return [f(X, terms).tolist() for terms in (1, 2, 2)], steps, log, state

    assert history(act.fuse) == history(lambda f: f)


def test_a_list_that_is_passed_can_grow():
    log, noting = [], act.fuse(lambda x, log: log.append(x.sum()) or x * len(log))
    assert_same_bits([noting(X, log), noting(-X, log)], [X, -2 * X])
    assert log == [3.5, -3.5]


def test_each_call_draws_once():
    class Schedule:
        def __init__(self):
            self.rates = iter(range(1, 99))

        @property
        def rate(self):
            return next(self.rates)

    def history(decorate):
        draw, rng, schedule = random.Random(0), np.random.default_rng(0), Schedule()
        f = decorate(lambda x, n: x * draw.randint(1, 9) + rng.normal() * schedule.rate * (n // 2))
        return [f(X, n).tolist() for n in (2, 4, 4)], draw.random(), rng.normal()

    assert history(act.fuse) == history(lambda f: f)


def test_what_the_body_stores_is_a_real_array():
    @dataclass(slots=True)
    class Slotted:
        value: object = None

    last, queue, slotted = None, deque(), Slotted()

    class Layer:
        @act.fuse
        def forward(self, x):
            nonlocal last
            y = last = slotted.value = Layer.latest = self.y = x * 2
            self.cache = (x, ({"sum": y.sum()}, y))
            queue.append(y)
            return y + 1

    layer = Layer()
    for x in X, -X:
        assert_same_bits(layer.forward(x), x * 2 + 1)
        kept, (totals, nested) = layer.cache
        assert kept is x and totals == {"sum": 2 * x.sum()}
        for stored in last, slotted.value, Layer.latest, layer.y, nested, queue[-1]:
            assert type(stored) is np.ndarray and (stored == x * 2).all()


def test_a_gradient_and_a_refusal_leave_real_values_too():
    losses = []

    def loss(w):
        losses.append((w * w).sum())
        return losses[-1]

    def refused(w):
        losses.append(w.max())
        return np.sort(w)

    act.value_and_grad(loss)(X)
    with pytest.raises(TypeError, match="sort cannot be fused"):
        act.fuse(refused, strict=True)(X)
    assert losses == [5.25, 2]


@pytest.mark.cpu_only
@pytest.mark.parametrize("fails", [False, True])
def test_what_is_stored_in_a_frozen_object_is_a_real_array(fails):
    kept = []

    @act.fuse
    def keep(x):
        kept.extend([x * 2, (x + 1,)])
        if fails:
            raise KeyError("after the store")
        return x - 1

    gc.freeze()
    with pytest.raises(KeyError) if fails else nullcontext():
        keep(X)
    gc.freeze()
    doubled, (raised,) = kept
    assert type(doubled) is type(raised) is np.ndarray
    assert_same_bits([doubled, raised], [X * 2, X + 1])


@pytest.mark.cpu_only
@pytest.mark.parametrize("x", [X, torch.tensor(X)], ids=["array", "tensor"])
def test_an_effect_before_an_error_happens_once(x):
    calls, counts = [], {"calls": 0}

    @act.fuse
    def appending(x):
        calls.append(1)
        return x + {}["absent"]

    @act.fuse
    def counting(x):
        counts["calls"] += 1
        return x + {}["absent"]

    for function in appending, counting:
        with pytest.raises(KeyError, match="absent"):
            function(x)
    assert calls == [1] and counts == {"calls": 1}


@pytest.mark.cpu_only
def test_an_error_alone_leaves_the_heap_frozen():
    gc.freeze()
    with pytest.raises(ValueError, match="broadcast"):
        act.fuse(lambda x, y: x * 2 + y)(np.ones(3), np.ones(4))
    assert gc.get_freeze_count() > 0


@pytest.mark.cpu_only
def test_autograd_follows_what_is_stored():
    kept, x = [], torch.tensor(X, requires_grad=True)
    act.fuse(lambda x: kept.append(np.square(x)) or x + 1)(x)
    kept[0].sum().backward()
    assert_same_bits(x.grad, 2 * X)


class Judge:
    def is_float(self, value):
        return isinstance(value, float)

    def is_array(self, value):
        return type(value) is np.ndarray

    def is_scalar(self, value):
        return value.__class__ is float

    def has_no_shape(self, *values):
        return not hasattr(values[0], "shape")


@pytest.mark.parametrize("test", ["is_float", "is_array", "is_scalar", "has_no_shape"])
def test_a_type_test_in_a_method_is_right(test):
    def formula(x, other, judge):
        return x * other if judge(other) else x + other

    judge = getattr(Judge(), test)
    for other in 3.0, X, np.float64(3):
        assert_same_bits(act.fuse(formula)(X, other, judge), formula(X, other, judge))


def test_the_signature_and_its_names_are_the_functions_own():
    def formula(x, order=2, where=1.0, *, dtype=np.float32, out=None, casting=0, target=0):
        return np.multiply((x**order + where).astype(dtype), 2 + casting + target, out=out)

    fused, out = act.fuse(formula), np.zeros(3)
    assert inspect.signature(fused) == inspect.signature(formula)
    for keywords in {}, {"order": 3, "where": X, "dtype": np.int16, "casting": 1, "target": 2}:
        assert_same_bits(fused(X, **keywords), formula(X, **keywords))
    assert fused(X, out=out) is out
    assert_same_bits(out, formula(X).astype(float))


def test_an_array_may_be_a_default():
    assert_same_bits(act.fuse(lambda x, weight=X: x * weight)(np.float32(2)), X * 2)


def drawn(x):
    return x + random.random()


@pytest.mark.cpu_only
def test_a_pickle_does_not_freeze_a_draw():
    state, copy = random.getstate(), pickle.loads(pickle.dumps(act.fuse(drawn)))
    assert random.getstate() == state
    assert copy(X)[0] != copy(X)[0]


class Model:
    def __init__(self, data):
        self.data = data
        self.loss = lambda w: (w * w).sum() / len(self.data)

    @act.fuse
    def scaled(self, x):
        return x * len(self.data)


@pytest.mark.parametrize(
    "use",
    [
        lambda data: act.fuse(lambda x: x * len(data))(X),
        lambda data: act.fuse(lambda x, weight=data: x * weight)(X),
        lambda data: act.bwd(lambda x: x * len(data))(1.0, X),
        lambda data: act.value_and_grad(Model(data).loss)(X),
        lambda data: Model(data).scaled(X),
        lambda data: act.fuse(lambda x: np.asarray(x) * len(data))(np.ma.array(X)),
        lambda data: act.fuse(lambda x: x * len(data))(torch.ones(3, requires_grad=True)),
    ],
)
def test_a_dropped_formula_frees_what_it_held(use):
    data = np.ones(3)
    use(data)
    held = weakref.ref(data)
    del data
    gc.collect()
    assert held() is None


def test_dropped_formulas_leave_no_plans():
    def count_after(calls):
        for _ in range(calls):
            act.fuse(lambda x: x * 3)(X)
        gc.collect()
        return len(plans.PLANS)

    assert count_after(1) >= count_after(20)


@pytest.mark.cpu_only
def test_a_new_lambda_over_a_new_number_is_not_compiled_again():
    def call(rate):
        closed, defaulted = act.fuse(lambda x: x * rate + 7), act.fuse(lambda x, k=rate: x - k)
        assert_same_bits([closed(X), defaulted(X)], [X * rate + 7, X - rate])

    call(0.1), call(0.2)
    before = len(compiler._loaded)
    call(0.3), call(0.4)
    assert len(compiler._loaded) == before


@pytest.mark.parametrize("outer", [tuple, list, lambda parts: dict(enumerate(parts))])
def test_a_change_to_a_list_or_a_dict_within_an_argument_lasts(outer):
    @act.fuse
    def step(x, state):
        state[1][0] = x * state[0]
        state[2]["next"] = [state[1], x + 1]
        return x - 1

    for scale in (2.0, 3.0):
        held, named = [np.zeros(2)], {"first": np.ones(2)}
        state = outer([np.full(2, scale), held, named])
        np.testing.assert_array_equal(step(np.ones(2), state), [0, 0])
        assert state[1] is held and state[2] is named and named["next"][0] is held
        np.testing.assert_array_equal([held[0], named["next"][1]], [[scale, scale], [2, 2]])


@pytest.mark.cpu_only
def test_an_integer_within_an_argument_may_outgrow_64_bits():
    def scaled(x, options):
        return x / options["n"] + x / (options["n"] * options["n"])

    def hashed(x, options):
        return (x + 1) * options["n"]

    x, keys = np.array([1.0, 3.0]), np.uint64([1, 5])
    fused, slope, fused_hash = act.fuse(scaled), act.bwd(scaled), act.fuse(hashed)
    for n in (3, 2**40, 2**63 + 5, 4, 2**64 - 1):
        np.testing.assert_allclose(fused(x, {"n": n}), scaled(x, {"n": n}), 1e-14)
        np.testing.assert_allclose(slope(x, x, {"n": n}), scaled(x, {"n": n}), 1e-14)
        np.testing.assert_array_equal(
            fused_hash(keys, {"n": n}), hashed(keys, {"n": n}), strict=True
        )
