"""On Arm, each loop is vector code that calls nothing and spills little. See `make test-arm`."""

import platform
import re

import numpy as np
import pytest

import actkern as act
from tools.machine_code import assembly

pytestmark = pytest.mark.skipif(platform.machine() != "aarch64", reason="it reads Arm's assembly")


@pytest.mark.parametrize(
    ("dtype", "lanes"), [(np.float32, "4s"), (np.float64, "2d"), (np.float16, "4s")]
)
@pytest.mark.parametrize("name", ["exp", "log", "gelu_erf", "mish_bwd", "sin"])
def test_the_loop_is_packed(name, dtype, lanes):
    body = assembly(getattr(act, name), dtype)
    assert not re.search(r"\sblr?\s", body)
    assert not re.search(r"\sf(add|sub|mul|div|n?madd|n?msub)\s+[sd]\d", body)
    steps = [b for b in re.split(r"^\.LBB\w+:", body, flags=re.M) if f".{lanes}" in b]
    longest = max(steps, key=lambda block: block.count("fmla"))
    assert longest.count("fmla") >= 12
    assert len(re.findall("Spill|Reload", longest)) < longest.count("\n") / 5
