"""An op inside a user's own `@cuda.jit` kernel."""

import re

import numpy as np
import pytest

from actkern.ops.activations import OPS
from actkern.targets.cuda.runtime import numba_cuda
from reference import bound, ulp_error
from reference.inputs import samples

pytestmark = pytest.mark.cuda


def in_a_kernel(op, x):
    cuda = numba_cuda()

    @cuda.jit
    def kernel(x, y):
        i = cuda.grid(1)
        if i < x.size:
            y[i] = op(x[i])

    y = cuda.device_array_like(x)
    kernel[128, 32](cuda.to_device(x), y)
    return y.copy_to_host()


@pytest.mark.parametrize(
    ("name", "dtype"), [("gelu_erf", np.float32), ("sin", np.float32), ("mish", np.float64)]
)
def test_it_keeps_its_bound(name, dtype):
    x = samples(name, dtype, 1000)
    assert ulp_error(name, x, in_a_kernel(OPS[name], x)).max() <= bound(name)


@pytest.mark.emulated
def test_the_assembler_may_fuse_none_of_its_products(gpu):
    with gpu.recording() as record:
        in_a_kernel(OPS["gelu_tanh"], np.float32([1, 2]))
    (launch,) = record.launches
    assert {*re.findall(r"\bmul\S*f32", launch.ptx)} == {"mul.rn.f32"}
