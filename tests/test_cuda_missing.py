"""With no extra, no driver or no GPU, ``target="cuda"`` says which, and never falls back."""

import pytest

import actkern as act
from tests.harness import run_python

pytestmark = pytest.mark.cuda

EVERY_ROUTE = """
import scipy.sparse
x, A = np.eye(3), scipy.sparse.csr_array(np.eye(3))
act.relu(x), act.tril(x), act.trace(x)
messages = set()
for function, arguments in [
    (act.relu, [x]), (act.relu, [x[:0]]), (act.relu, [A]), (act.eltwise, ["exp", x]),
    (act.tril, [x]), (act.tril, [A]), (act.where, [x > 0, x, x]), (act.trace, [x]),
    (act.softmax, [x]), (act.sparse.softmax, [A]), (act.fuse(lambda x: x + 1), [x]),
]:
    try:
        with act.target("cuda"):
            function(*arguments)
        messages.add(f"{function} fell back")
    except RuntimeError as error:
        messages.add(str(error).partition("because ")[2])
assert act.supports("relu", "f4", target="cuda")
print(*messages, sep="\\n")
"""


def test_no_extra():
    hidden = "import sys; sys.modules['numba_cuda'] = None"
    (message,) = run_python(hidden + EVERY_ROUTE).splitlines()
    assert "actkern[cuda12]" in message and "actkern[cuda13]" in message


def test_no_driver_or_no_gpu(gpu):
    (message,) = run_python(EVERY_ROUTE, CUDA_VISIBLE_DEVICES="").splitlines()
    assert ("no working NVIDIA driver" if gpu else "sees no GPU") in message


@pytest.mark.emulated
def test_a_driver_with_no_gpu():
    empty = "from tests import gpu_emulation; gpu_emulation.install().capabilities = ()"
    (message,) = run_python(empty + EVERY_ROUTE).splitlines()
    assert "sees no GPU" in message


@pytest.mark.parametrize("name", ["gpu", "CUDA", 0])
def test_any_other_target_is_refused(name):
    for attempt in (lambda: act.relu([1.0], target=name), lambda: act.target(name)):
        with pytest.raises(ValueError, match="'cpu', 'cuda'"):
            attempt()
