"""A plan is a list of steps. It can be looked into, and is repeated whole on either target."""

import gc
import sys
import weakref

import numpy as np
import pytest
from scipy import special

import actkern as act
from actkern.arrays.device_array import DeviceArray
from actkern.calls import jobs
from actkern.calls.steps import Steps
from actkern.kernels import matrix
from actkern.lanes.row import Program
from actkern.targets.job import Index, Input, Job, Output
from actkern.targets.steps import Allocate, Launch, listing_of
from tests.gpu_libraries import CuPy, PyTorch, each_library
from tests.harness import assert_same_bits, normal

library = each_library(CuPy, PyTorch)
FLOAT = np.dtype(float)
over_its_norm = act.fuse(lambda x: x / (x * x).sum() ** 0.5)


def python_frames(call):
    """Gives the names of the Python functions that a call runs."""
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        call()
    finally:
        sys.setprofile(None)
    return names


def total_of(*slots, row=(-1,), axes=(-2,)):
    inputs = tuple(Input(slot, FLOAT) for slot in slots)
    return Job(Program(matrix.total, dtype=FLOAT), FLOAT, inputs, (Output(FLOAT, axes),), row=row)


def test_steps_use_each_others_results_at_new_sizes():
    steps = Steps((np.ones((20, 30)), None))
    (sums,) = steps.launch(total_of(0, steps.constant(0.5)))
    (total,) = steps.launch(total_of(sums, steps.size(0, -1), axes=()))
    plan = steps.giving((total, sums))
    x = normal((25, 17), float)
    total, sums = plan((x, None))
    assert type(total) is np.float64
    np.testing.assert_allclose(sums, (x + 0.5).sum(1))
    np.testing.assert_allclose(total, (x + 0.5).sum() + 25 * 17)
    assert python_frames(lambda: plan((x, None))) == ["<lambda>"]


def test_a_check_that_raises_stops_the_plan_and_frees_what_it_made():
    seen = []

    def refuse(sums):
        seen.append(weakref.ref(sums))
        del sums
        raise ValueError("refused")

    x, out = np.ones((3, 4)), np.zeros(3)
    steps = Steps((x, out))
    (sums,) = steps.launch(total_of(0))
    steps.check(refuse, sums)
    steps.copy(sums, 1)
    with pytest.raises(ValueError, match="refused"):
        steps.giving(1)((x, out))
    assert not out.any() and seen[0]() is None


def test_a_plan_of_more_slots_than_a_fingerprint_takes():
    steps, slot = Steps((np.ones(3), None)), 0
    for _ in range(200):
        slot = steps.cast(slot, FLOAT)
    assert steps.giving(slot)((np.arange(3.0), None)).tolist() == [0, 1, 2]


def test_an_index_along_one_of_a_rows_axes():
    inputs = Input(0, FLOAT), Index(-2, np.dtype("i4"))
    job = Job(Program(matrix.total, dtype=FLOAT), FLOAT, inputs, (Output(FLOAT, ()),), row=(-2, -1))
    assert jobs.run(job, (np.ones((4, 5)), None)) == 20 + 5 * (0 + 1 + 2 + 3)


def test_results_are_foreseen_with_no_memory_and_no_gpu():
    def values(rows):
        return (
            DeviceArray(None, None, 2**40, (rows, 300), (4, 4 * rows), np.dtype("f4")),
            True,
            None,
        )

    version = over_its_norm.current()
    listing = listing_of(version.planned(values(2**20), (None, "same_kind", "K", None)))
    assert sum(isinstance(step, Launch) for step in listing.steps) > 1
    assert any(isinstance(step, Allocate) for step in listing.steps)
    (slot,), rows = listing.results, 2**20 + 5
    result = listing.foresee(values(rows))[slot]
    assert (result.shape, result.strides, result.dtype) == ((rows, 300), (4, 4 * rows), "f4")


@pytest.mark.cuda
class TestARepeatedCallOnAGPU:
    def test_several_kernels_see_new_values_and_layouts(self, library):
        for seed, index in enumerate(
            [np.s_[:, :8], np.s_[:, :8], np.s_[:, 1:9], np.s_[:, ::2]] * 2
        ):
            x = normal((40, 16), seed=seed)
            y = over_its_norm(library.put(x)[index])
            np.testing.assert_allclose(library.get(y), x[index] / np.linalg.norm(x[index]), 1e-5)

    def test_a_loss_sees_new_labels(self, library):
        for seed in range(3):
            x, labels = normal((6, 5), seed=seed), np.arange(6) % 5
            labels[:seed] = -100
            loss = act.cross_entropy(library.put(x), library.put(labels))
            chosen = special.log_softmax(x, 1)[np.arange(6), labels % 5][seed:]
            np.testing.assert_allclose(library.get(loss), -chosen.mean(), 1e-5)

    def test_it_is_not_planned_or_borrowed_again(self, library):
        x = library.put(normal((40, 8)))
        for _ in range(2):
            act.layer_norm_bwd(x, x, x[0])
        names = python_frames(lambda: act.layer_norm_bwd(x, x, x[0]))
        assert not {"borrow", "planned", "bind"} & set(names)

    def test_it_holds_no_array(self, library):
        x = library.put(normal((40, 8)))
        for _ in range(3):
            y = over_its_norm(x)
            act.square(x, out=y), act.trace(x)
        alive = [weakref.ref(array) for array in (x, y)]
        del x, y
        gc.collect()
        assert [reference() for reference in alive] == [None, None]

    def test_special_tensors_after_ordinary_ones(self, gpu, monkeypatch):
        library, values = PyTorch(gpu, monkeypatch), normal(8)
        torch, x, out = library.torch, library.put(values), library.put(values)
        for _ in range(3):
            version = out._version
            act.linear(x, out)
            assert out._version > version
        with pytest.raises(ValueError, match="lazily negated"):
            act.linear(x, out._neg_view())
        with pytest.raises(ValueError, match="GPU 0 and the CPU"):
            act.linear(x, torch.zeros(8))
        with torch.no_grad():
            for _ in range(3):
                act.linear(x, out.requires_grad_())
        with pytest.raises(TypeError, match="requires grad"):
            act.linear(x, out)
        for _ in range(3):
            assert_same_bits(library.get(act.linear(x)), values)
        forward_ad = torch.autograd.forward_ad
        with forward_ad.dual_level(), pytest.raises(TypeError, match="forward-mode"):
            act.linear(torch._make_dual(x, x, level=0))
