"""Every op's loop is vector code at full width, on this processor and on others."""

import platform
import re

import numpy as np
import pytest
from ml_dtypes import bfloat16

import actkern as act
from actkern.lanes.features import features
from actkern.ops.activations import OPS
from reference import bound, ulp_error
from reference.inputs import apply, parameter_sets
from tests.harness import assert_same_bits, normal, run_python
from tools.machine_code import assembly

pytestmark = pytest.mark.skipif(
    platform.machine() not in ("x86_64", "AMD64"), reason="it reads x86 assembly"
)

REGISTERS = {128: "xmm", 256: "ymm", 512: "zmm"}
# Not `ucomiss`, which is a branch on a scalar parameter.
ARITHMETIC = r"v?(?:add|sub|mul|div|sqrt|min|max|round|rndscale|cmp\w*|fn?m(?:add|sub)\d+)"


def body_of(op, dtype):
    # With the defaults, some ops would be a mere copy.
    return assembly(op, dtype, **parameter_sets(op.__name__)[:2][-1])


def loop_of(op, dtype):
    """The instructions that the kernel repeats."""
    body = body_of(op, dtype)
    assert len(re.findall(r"\bcall", body)) == body.count("chkstk")  # Windows probes its stack
    repeated = re.findall(r"^(\.LBB\w+):(?=(.*\sj\w+\s+\1\n))", body, re.M | re.S)
    return "".join(instructions for _, instructions in repeated)


def assert_vectorised(op, dtype, register):
    loop = loop_of(op, dtype)
    assert re.findall(rf"\b{ARITHMETIC}s[sd]\b.*", loop) == []
    packed = re.findall(rf"\b(?:{ARITHMETIC}p[sd]|v?andp[sd]|v?pand[dq]?)\s.*", loop)
    assert any(register in instruction for instruction in packed)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", OPS)
def test_the_loop_is_packed_and_calls_nothing(name, dtype):
    if features().vector_bits == 128:
        pytest.skip("a processor this old needs only right values")
    assert_vectorised(OPS[name], dtype, REGISTERS[features().vector_bits])


def test_spilled_registers_are_aligned():
    assert re.search(r"andq\s+\$-64, %rsp", body_of(act.pow_bwd, np.float32))


def on_processor(name, check):
    code = f"from tests import test_vectorised; test_vectorised.{check.__name__}()"
    run_python(code, NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES="")


SAMPLE = [
    (act.gelu_erf, np.float32),
    (act.log, np.float64),
    (act.tanh, np.float16),
    (act.elu_bwd, bfloat16),
]


def check_avx2():
    for op, dtype in SAMPLE:
        assert_vectorised(op, dtype, "ymm")
    assert "zmm" not in loop_of(*SAMPLE[0])


def check_avx512():
    for op, dtype in SAMPLE:
        assert_vectorised(op, dtype, "zmm")


def check_baseline():
    assert "vf" not in body_of(act.exp, np.float32)
    every = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        # Factors that land results on ties, among the subnormals and beyond the largest value.
        for factor in np.float16([1, 1.5, 0.333, 2**-11, 777]):
            assert_same_bits(act.exp_bwd_use_dst(factor, every), factor * every)
    for name in ("exp", "log", "gelu_erf", "tanh_bwd", "pow", "round"):
        for dtype in (np.float32, np.float64):
            x, parameters = 5 * normal(150, dtype), parameter_sets(name)[0]
            errors = ulp_error(name, x, apply(OPS[name], x, **parameters), **parameters)
            assert errors.max() <= bound(name), (name, dtype, errors.max())


def test_haswell_gets_256_bit_vectors():
    on_processor("haswell", check_avx2)


def test_skylake_gets_512_bit_vectors():
    on_processor("skylake-avx512", check_avx512)


def test_a_processor_without_fma_or_f16c_gets_right_values():
    on_processor("x86-64", check_baseline)
