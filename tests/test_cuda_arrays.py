"""Arrays that live on a GPU stay there, on their owner's stream and in its memory pool."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from ml_dtypes import bfloat16
from scipy import special

import actkern as act
from actkern.calls import plans
from actkern.targets.cuda import compiler
from actkern.targets.cuda.runtime import numba_cuda
from reference import bound, ulp_error
from tests.gpu_libraries import CuPy, Numba, PyTorch, each_library
from tests.harness import assert_same_bits, normal

pytestmark = pytest.mark.cuda
library = each_library(Numba, CuPy, PyTorch)
multiply = act.exp_bwd_use_dst


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_the_result_has_the_inputs_class_and_stays_on_the_device(library, dtype):
    x = normal((37, 29), dtype)
    y = act.gelu_erf(library.put(x))
    assert type(y) is library.array
    assert library.get(y).dtype == dtype
    assert ulp_error("gelu_erf", x, library.get(y)).max() <= bound("gelu_erf")


def test_bfloat16_tensors(gpu, monkeypatch):
    library, x = PyTorch(gpu, monkeypatch), normal(1001, bfloat16)
    assert_same_bits(library.get(act.square(library.put(x))), x * x)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(
    "view",
    [np.s_[1:], np.s_[:, 1:], np.s_[:, :8], np.s_[::2, ::3], np.s_[3, 1:], np.s_[:, 5]],
    ids=str,
)
def test_unaligned_and_strided_views_and_nothing_beside_them(library, view, dtype):
    x, expected = normal((13, 40), dtype), np.full((13, 40), 7, dtype)
    out = library.put(expected)
    target = out[view]
    assert act.square(library.put(x)[view], out=target) is target
    expected[view] = np.square(x[view])
    assert_same_bits(library.get(out), expected)


def test_broadcasting_array_parameters_and_masks(library):
    x, alpha, mask = normal((6, 5, 8)), normal((5, 1), seed=1), normal((6, 1, 8), seed=2) > 0
    y = act.relu(library.put(x), alpha=library.put(alpha), where=library.put(mask))
    assert_same_bits(library.get(y), np.where(mask, np.where(x > 0, x, alpha * x), 0))


def test_overlap_is_as_if_the_input_had_been_copied(library):
    x = normal(5000)
    a = library.put(x)
    act.square(a[:-1], out=a[1:])
    assert_same_bits(library.get(a), np.concatenate([x[:1], np.square(x[:-1])]))


def test_a_repeated_call_sees_new_arrays_alignments_and_overlaps(library):
    for seed, (source, target) in enumerate(
        [(0, 1000), (0, 1000), (1000, 0), (1, 1000), (0, 0), (0, 0), (0, 4), (496, 0), (500, 0)]
    ):
        expected = normal(1500, seed=seed)
        a, x = library.put(expected), expected[source : source + 500].copy()
        assert_same_bits(library.get(act.square(a[source : source + 500])), x * x)
        act.square(a[source : source + 500], out=a[target : target + 500])
        expected[target : target + 500] = x * x
        assert_same_bits(library.get(a), expected)


def test_a_repeated_call_sees_new_scalars_and_which_arrays_are_one(library):
    x, y = normal(9), normal(9, seed=1)
    a, b = library.put(x), library.put(y)
    for first, second, expected in [(a, a, x * x), (a, b, x * y), (b, b, y * y), (b, a, x * y)]:
        assert_same_bits(library.get(multiply(first, second)), expected)
    for alpha in range(2, 6):
        assert_same_bits(library.get(act.linear(a, alpha=alpha / 2)), x * (alpha / 2))
    for _ in range(2):
        np.testing.assert_allclose(library.get(act.softmax(a)), special.softmax(x), 1e-5)
        np.testing.assert_allclose(library.get(act.glu_bwd(a, b, a)[1]), x * special.expit(y), 1e-5)
    act.soft_relu(a, alpha=b)
    with pytest.raises(ValueError, match="must not be 0"):
        act.soft_relu(a, alpha=library.put(0 * y))


def test_matrix_ops_softmax_and_two_results(library):
    x = normal((3, 9, 9))
    a = library.put(x)
    assert_same_bits(library.get(act.tril(a, -1)), np.tril(x, -1))
    assert_same_bits(library.get(act.where(library.put(x > 1), a, 2)), np.where(x > 1, x, 2))
    sums = np.trace(x, 0, 1, 2, np.float64).astype(np.float32)
    assert_same_bits(library.get(act.trace(a, 0, 1, 2)), sums)
    np.testing.assert_allclose(library.get(act.softmax(a)), special.softmax(x, -1), 1e-5)
    _, of_up = act.glu_bwd(a, a, a)
    np.testing.assert_allclose(library.get(of_up), x * special.expit(x), 1e-5)


def test_target_cpu_computes_there_and_leaves_the_result_on_the_device(library):
    x = normal(100)
    y = act.square(library.put(x), target="cpu")
    assert type(y) is library.array
    assert_same_bits(library.get(y), x * x)


def test_a_chain_of_calls_on_a_side_stream(library):
    x = normal(2**18).clip(-1, 1)
    with library.side_stream():
        y = library.put(x)
        for _ in range(8):
            y = act.square(y)
        got = library.get(y)
    for _ in range(8):
        x = x * x
    assert_same_bits(got, x)


def test_calls_from_other_threads(library):
    def square(seed):
        return library.get(act.square(library.put(normal(999, seed=seed))))

    with ThreadPoolExecutor(3) as pool:
        for seed, got in enumerate(pool.map(square, range(6))):
            assert_same_bits(got, np.square(normal(999, seed=seed)))


def test_threads_that_want_one_new_kernel_load_it_once(gpu, monkeypatch):
    x, context = normal(9), numba_cuda().cudadrv.driver.Context
    act.square(x, target="cuda")
    monkeypatch.setattr(compiler, "_compiled", {})  # as in a new process, with the kernel on disk
    plans.PLANS.clear()
    load, images, both = context.create_module_image, [], threading.Barrier(2)

    def load_in_company(self, image, *callbacks):
        images.append(image)
        with suppress(threading.BrokenBarrierError):  # the other thread is rightly kept out
            both.wait(1)
        return load(self, image, *callbacks)

    monkeypatch.setattr(context, "create_module_image", load_in_company)
    with ThreadPoolExecutor(2) as pool:
        for got in pool.map(lambda _: act.square(x, target="cuda"), range(2)):
            assert_same_bits(got, x * x)
    assert len(images) == len({*map(id, images)}) > 0


def test_one_plan_serves_tensors_on_the_cpu_and_on_a_gpu(gpu, monkeypatch):
    library, x = PyTorch(gpu, monkeypatch), normal(9)
    for _ in range(2):
        assert act.square(library.torch.from_numpy(x)).is_cpu
        assert_same_bits(library.get(act.square(library.put(x))), x * x)


def test_a_host_array_beside_a_device_array_is_refused(library):
    x = normal(5)
    with pytest.raises(ValueError, match="GPU 0 and the CPU"):
        multiply(x, library.put(x))
    with pytest.raises(ValueError, match="GPU 0 and the CPU"):
        act.square(library.put(x), out=x)


def test_a_result_keeps_its_numba_stream_alive(gpu):
    library, x = Numba(gpu, None), normal(5)
    y = act.square(library.cuda.to_device(x, library.cuda.stream()))
    gc.collect()
    library.cuda.current_context().deallocations.clear()
    assert_same_bits(library.get(act.square(y)), np.square(x * x))


@pytest.mark.emulated
class TestWhatTheDriverIsAsked:
    @pytest.mark.parametrize(
        "call",
        [
            act.tanh,
            lambda a: act.elu_bwd(a, a, alpha=0.5),
            act.triu,
            act.trace,
            lambda a: act.softmax(a, causal=True),
        ],
    )
    def test_work_goes_on_the_current_stream_and_nobody_waits(self, gpu, library, call):
        call(library.put(normal((40, 40))))
        with library.side_stream() as stream:
            a = library.put(normal((40, 40)))
            with gpu.recording() as record:
                call(a)
        assert record.launches and {launch.stream for launch in record.launches} == {stream}
        assert not record.synchronizations and not record.copies
        assert {allocation.owner for allocation in record.allocations} == {library.pool}

    def test_with_out_there_is_one_launch_and_nothing_else(self, gpu, library):
        a = library.put(normal(100))
        with gpu.recording() as record:
            act.swish(a, out=a, alpha=1.702)
        assert len(record) == len(record.launches) == 1

    def test_a_call_keeps_no_memory(self, gpu, monkeypatch):
        a = CuPy(gpu, monkeypatch).put(normal((9, 9), np.float16))
        gc.collect()
        gc.disable()
        try:
            with gpu.recording() as record:
                act.square(a), act.square(a), act.square(a, dtype="f4"), act.tril(a)
            assert record.allocations and not {*record.allocations} & {*gpu.memory.allocations}
        finally:
            gc.enable()

    def test_a_second_gpu(self, gpu, library):
        x = normal(9)
        first, second = library.put(x), library.put(x, device=1)
        with gpu.recording() as record:
            act.square(second)
        assert [event.device for event in record] == [1, 1]
        with pytest.raises(ValueError, match="GPU 0 and GPU 1"):
            multiply(first, second)

    def test_two_owners_streams_wait_for_each_other_but_the_host_does_not(self, gpu, monkeypatch):
        one, other, x = CuPy(gpu, monkeypatch), PyTorch(gpu, monkeypatch), normal(9)
        with one.side_stream() as first, other.side_stream() as second:
            a, b = one.put(x), other.put(x)
            with gpu.recording() as record:
                multiply(a, b, out=b)
        before, launch, after = record
        assert (before.stream, before.waits_for) == (first, second) == (launch.stream, after.stream)
        assert after.waits_for == first
        assert_same_bits(other.get(b), x * x)

    def test_the_target_block_ends_and_yields_to_the_keyword(self, gpu):
        def launches(**keywords):
            with gpu.recording() as record:
                assert type(act.square(normal(9), **keywords)) is np.ndarray
            return len(record.launches)

        assert (launches(), launches(target="cuda")) == (0, 1)
        with act.target("cuda"):
            assert (launches(), launches(target="cpu")) == (1, 0)
            with act.target("cpu"):
                assert launches() == 0
        assert launches() == 0
