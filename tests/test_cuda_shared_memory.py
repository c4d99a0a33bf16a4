"""Every kind of kernel fits the shared memory of any GPU, and its threads never race for it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import actkern as act
from tests import cuda_kinds
from tests.harness import normal, run_python

pytestmark = [pytest.mark.cuda, pytest.mark.emulated]


@pytest.mark.one_in(2)
@pytest.mark.parametrize("architecture", [75, 86, 90, 120])
def test_every_kind_links_and_runs_in_both_orders(architecture):
    # In a process of its own, which has such a GPU and has NVIDIA's linker take every kernel.
    code = f"""
        from tests import cuda_kinds, gpu_emulation
        gpu = gpu_emulation.install({divmod(architecture, 10)})
        kernels = [ptx for kind in cuda_kinds.KINDS for ptx in cuda_kinds.check(gpu, kind)]
        assert all(".target sm_{architecture}" in ptx for ptx in kernels)
        print(max(map(cuda_kinds.shared_bytes, kernels)))
    """
    assert 0 < int(run_python(code)) <= 48 * 1024


@pytest.mark.parametrize(
    ("shape", "axis"), [((3, 1100), 1), ((70, 35), 0), ((4200, 3), 0)], ids=str
)
def test_shared_memory_does_not_grow_with_the_reductions(gpu, shape, axis):
    x, fused = normal(shape, np.float64), act.fuse(lambda x: cuda_kinds.statistics(x, axis))
    kernels = cuda_kinds.check(gpu, lambda: (fused(x), cuda_kinds.statistics(x, axis)))
    assert 0 < max(map(cuda_kinds.shared_bytes, kernels)) <= 16 * 1024


def test_a_seldom_taken_branch_down_columns(gpu):
    x = normal((70, 70))
    x[:, 3] *= 1e30  # so that one block of columns is measured again, and the others are not
    wide = x.astype(np.float64)
    expected = (wide - wide.mean(0)) / np.sqrt(wide.var(0) + 1e-5)
    cuda_kinds.check(gpu, lambda: (act.layer_norm(x.T).T, expected))


def test_the_reductions_of_one_pass_share_a_barrier(gpu):
    x = normal((2, 2048))
    with act.target("cuda"), gpu.recording() as record:
        result = act.fuse(lambda x: x.max(-1) - x.min(-1) + x.sum(-1))(x)
    assert_allclose(result, np.ptp(x, -1) + x.sum(-1), 1e-5)
    (launch,) = record.launches
    assert launch.ptx.count("bar.sync") == 1
