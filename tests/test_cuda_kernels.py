"""What the GPU is given to run, and that the emulator would notice a fault in it."""

import re

import numpy as np
import pytest

import actkern as act
from actkern.dispatch import REGISTRY
from actkern.ops.activations import OPS
from actkern.targets.cuda.runtime import numba_cuda
from reference.inputs import FLOAT_TYPES, parameter_sets
from tests.gpu_emulation import KernelFault
from tests.harness import assert_same_bits, normal
from tests.sampling import some

pytestmark = [pytest.mark.cuda, pytest.mark.emulated]

ARCHITECTURES = ("sm_90", "sm_80")  # those of the emulator's two devices
EVERY_TYPE = [
    *map(np.dtype, FLOAT_TYPES),
    *map(np.dtype, ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "c8", "c16"]),
]
OTHER_CALLS = {
    "where": lambda x: act.where(x != 0, x, x),
    "where_bwd": lambda x: act.where_bwd(x, x != 0, x.shape, x.shape[1:]),
    "trace_bwd": lambda x: act.trace_bwd(x[0, 0], x.shape),
    "eltwise": lambda x: act.eltwise("tanh", x, scale=2),
    "eltwise_bwd": lambda x: act.eltwise_bwd("tanh", x, x),
    "prelu": lambda x: act.prelu(x, 0.1),
    "prelu_bwd": lambda x: act.prelu_bwd(x, x, 0.1),
    "softmax_bwd": lambda x: act.softmax_bwd(x, x),
    "log_softmax_bwd": lambda x: act.log_softmax_bwd(x, x),
    "layer_norm_bwd": lambda x: act.layer_norm_bwd(x, x, x[0]),
    "rms_norm_bwd": lambda x: act.rms_norm_bwd(x, x, x[0]),
    "logsumexp_bwd": lambda x: act.logsumexp_bwd(1, x),
    "cross_entropy": lambda x: act.cross_entropy(x, np.arange(4)),
    "cross_entropy_bwd": lambda x: act.cross_entropy_bwd(1, x, np.arange(4)),
    "linear_cross_entropy": lambda x: act.linear_cross_entropy(x, x, np.arange(4)),
    "linear_cross_entropy_bwd": lambda x: act.linear_cross_entropy_bwd(1, x, x, np.arange(4)),
    "rotary": lambda x: act.rotary(x, x[0, :2], x[1, :2]),
    "rotary_bwd": lambda x: act.rotary_bwd(x, x[0, :2], x[1, :2]),
    "gated_bwd": lambda x: act.gated_bwd(x[:, :2], x),
}


def call(name, x):
    if name in OTHER_CALLS:
        return OTHER_CALLS[name](x)
    function = getattr(act, name)
    count = len(function.operands) if function.rules.definition else 1
    return function(*[x] * count, **parameter_sets(name)[0] if name in OPS else {})


def ptx_of(gpu, compute, device=0):
    """The driver has been handed a cubin for each of these."""
    with numba_cuda().gpus[device], act.target("cuda"), gpu.recording() as record:
        compute()
    assert record.launches
    return [launch.ptx for launch in record.launches]


def instructions(ptx):
    return re.findall(r"^\s*(?:@!?%p\d+\s+)?([a-z][\w.:]*)[\s;]", ptx, re.M)


@pytest.mark.parametrize("name", [name for name in REGISTRY if not name.startswith("sparse.")])
def test_everything_supported_compiles_for_both_architectures(gpu, name):
    supported = [dtype for dtype in EVERY_TYPE if act.supports(name, dtype, target="cuda")]
    assert len(supported) >= len(FLOAT_TYPES)
    floats, others = supported[: len(FLOAT_TYPES)], supported[len(FLOAT_TYPES) :]
    # The tests of accuracy compile an activation for every float type on the first device anyway.
    cases = [(dtype, 0) for dtype in (floats if name in OPS else some(floats, name, 2))]
    cases += [(dtype, 1) for dtype in some(floats, name)]
    cases += some([(dtype, device) for dtype in others for device in (0, 1)], name)
    for dtype, device in cases:
        x = np.ones((4, 4), dtype)
        for ptx in ptx_of(gpu, lambda x=x: call(name, x), device):
            assert f".target {ARCHITECTURES[device]}" in ptx
            used = instructions(ptx)
            assert not [each for each in used if re.match(r"call|\w+\.local", each)]
            if name in OPS and dtype in FLOAT_TYPES and dtype != np.float64:
                assert not [each for each in used if "f64" in each]


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_aligned_arrays_move_128_bits_at_a_time(gpu, dtype):
    x = np.ones(4096, dtype)
    with act.target("cuda"), gpu.recording() as record:
        act.tanh_bwd(x, x)
    (launch,) = record.launches
    wide = [i[:2] for i in instructions(launch.ptx) if re.search(r"global.*(v4\..32|v2\..64)", i)]
    assert wide == ["ld", "ld", "st"]
    assert launch.grid[0] * launch.block[0] * 16 == x.nbytes


def test_no_rounding_is_left_to_the_assembler(gpu):
    (ptx,) = ptx_of(gpu, lambda: act.gelu_tanh_bwd(normal(9), normal(9)))
    arithmetic = {i for i in instructions(ptx) if re.match(r"(add|sub|mul|div|fma)\..*f32", i)}
    assert arithmetic and all(".rn." in i and "ftz" not in i for i in arithmetic)


def test_a_planted_store_past_the_end_is_caught(gpu):
    def shifted(ptx):
        return re.sub(r"(st\.global\S*\s+\[%\w+)\]", r"\1+16]", ptx)

    x = normal(64)
    assert_same_bits(act.square(x, target="cuda"), x * x)
    with gpu.rewriting(shifted), pytest.raises(KernelFault, match="out-of-bounds store"):
        act.square(x, target="cuda")


@pytest.mark.parametrize("length", [7, 100, 5000])
def test_sums_do_not_depend_on_the_order_of_threads(gpu, length):
    x = normal((3, length))
    matrices = np.lib.stride_tricks.as_strided(x, (3, length, length), (4 * length, 4, 0))

    def compute():
        return act.trace(matrices, 0, 1, 2, target="cuda"), act.softmax(x, target="cuda")

    with gpu.backwards():
        backwards = compute()
    for got, expected in zip(backwards, compute(), strict=True):
        assert_same_bits(got, expected)
