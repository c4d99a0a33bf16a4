"""What only a process of its own shows: interrupts, floating-point modes, and odd installations."""

import os
import shutil
import signal
import sys

import pytest

from tests.harness import ROOT, run_python

needs_timer = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="it needs a timer signal")
# Raise it for a longer trial.
INTERRUPTS = int(os.environ.get("ACTKERN_TEST_INTERRUPTS", "200"))

INTERRUPTING = """
import random, signal, sys, time
random.seed(0)
act.set_num_threads(2)
signal.signal(signal.SIGALRM, signal.default_int_handler)
# Python reports and drops an interrupt that strikes in any weak reference's callback.
sys.unraisablehook = lambda e: e.exc_type is KeyboardInterrupt or sys.__unraisablehook__(e)

def is_interrupted(call, within):
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, within))
        call()
        signal.setitimer(signal.ITIMER_REAL, 0)
    except KeyboardInterrupt:
        return True
    return False
"""
FLUSHING = """
from actkern.lanes.processor import DEFAULT_MODE, IS_X86
from actkern.lanes.shield import _mode_swapper, shielded
set_mode = shielded(_mode_swapper)
FLUSH = DEFAULT_MODE | (0x8040 if IS_X86 else 1 << 24)
"""


@needs_timer
def test_after_an_interrupt_nothing_is_written_and_the_next_call_works():
    code = f"""
x = np.linspace(0, 1, 2**20)
out, expected, count = act.pow(x, 1.7), x**1.7, 0
began = time.perf_counter(); act.pow(x, 1.7, out); took = time.perf_counter() - began
while count < {INTERRUPTS}:
    if is_interrupted(lambda: act.pow(x, 1.7, out), 1.1 * took):
        count += 1
        out[::512] = -1
        time.sleep(0.001)
        assert (out[::512] == -1).all()
print(np.allclose(act.pow(x, 1.7, out), expected, 1e-14, 0))
"""
    assert run_python(INTERRUPTING + code) == "True"


@needs_timer
def test_interrupts_in_compilations_spoil_neither_the_process_nor_the_cache(tmp_path):
    calls = """
import scipy.sparse
x = np.linspace(0.1, 1, 60).reshape(3, 20)
fuse = act.fuse  # which imports, and Python 3.11 can turn an interrupt there into another error
calls = [
    *((lambda k=k: fuse(lambda x: act.tanh(x) + k)(x), np.tanh(x) + k) for k in range(12)),
    (lambda: act.softmax(x), np.exp(x) / np.exp(x).sum(1, keepdims=True)),
    (lambda: act.sqrt(scipy.sparse.csr_array(x)).toarray(), np.sqrt(x)),
    (lambda: act.exp.ufunc(x), np.exp(x)),
]
"""
    interrupt = f"""
for _ in range({INTERRUPTS}):
    is_interrupted(random.choice(calls)[0], 0.01)
"""
    check = "print(all(np.allclose(call(), expected, 1e-13, 0) for call, expected in calls))\n"
    leave = "is_interrupted(lambda: act.pow(x, 1.7), 0.01)"  # exit with the compiler at work
    code = INTERRUPTING + calls + interrupt + check + leave
    assert run_python(code, ACTKERN_CACHE_DIR=tmp_path) == "True"
    assert run_python(calls + check, ACTKERN_CACHE_DIR=tmp_path) == "True"


def test_an_interrupt_at_each_instruction_of_a_call_is_harmless():
    code = """
        import itertools, sys
        from actkern.calls import plans
        act.set_num_threads(2)
        x = np.linspace(0, 1, 2**18)
        expected = act.pow(x, 1.7)

        def tracer(frame, event, argument):
            frame.f_trace_opcodes = True
            if event == "opcode" and next(steps) == stop:
                raise KeyboardInterrupt
            return tracer

        for stop in itertools.count(0, 23):
            plans.PLANS.clear()
            steps = itertools.count()
            sys.settrace(tracer)
            try:
                act.pow(x, 1.7)
                break
            except KeyboardInterrupt:
                assert np.array_equal(act.pow(x, 1.7), expected)
            finally:
                sys.settrace(None)
        print(stop > 1000)
    """
    assert run_python(code) == "True"


def test_flushing_to_zero_reaches_neither_the_compiled_code_nor_a_later_call(tmp_path):
    calls = """
from numba import njit
z, tiny = np.float32([-0.0] * 5), np.uint32([3] * 5).view("f4")
log_in_njit, scaled = njit(lambda x: act.log(x[0])), act.fuse(lambda x: x * 1e-40)
def results():
    logs = [f(abs(z)) for f in (act.log, act.log.ufunc, log_in_njit)]
    return np.hstack([*logs, act.pow(z, 1.7), act.log(tiny), act.sqrt_bwd(1, tiny), scaled(z + 1)])
"""
    check = """
wide = tiny.astype(float)
expected = np.hstack([[-np.inf] * 11, 0 * abs(z), np.log(wide), 0.5 / np.sqrt(wide), [1e-40] * 5])
print(np.allclose(results(), expected, 1e-5, 0))
"""
    flush = "set_mode(FLUSH); results(); assert set_mode(DEFAULT_MODE) & ~63 == FLUSH"
    assert run_python(FLUSHING + calls + flush + check, ACTKERN_CACHE_DIR=tmp_path) == "True"
    assert run_python(calls + check, ACTKERN_CACHE_DIR=tmp_path) == "True"


def test_every_thread_takes_the_callers_mode_for_each_call():
    code = """
x = np.full(2**22, -100, "f4")
for mode in (FLUSH, DEFAULT_MODE) * 2:
    set_mode(mode)
    print(sum(np.count_nonzero(act.exp(x).view("u4")) for _ in range(4)) / (4 * x.size))
"""
    assert run_python(FLUSHING + code, ACTKERN_NUM_THREADS=3).split() == ["0.0", "1.0"] * 2


@pytest.mark.skipif(sys.platform != "linux", reason="it counts on how Linux places mappings")
def test_code_is_loaded_within_reach_of_its_constants():
    code = """
        import mmap
        x = np.ones(9, "f4")
        act.relu(x)
        data, pages = np.zeros(3 << 30, "u1"), []  # never touched, so it costs no memory
        while np.frombuffer(page := mmap.mmap(-1, 4096), "u1").ctypes.data > data.ctypes.data:
            pages.append(page)
        pages.pop().close()  # one free page, on the far side of the array
        print(act.tanh(x)[0], act.softmax(x)[0])
    """
    assert run_python(code) == "0.7615942 0.11111111"


def test_a_changed_package_in_a_zip_is_compiled_again(tmp_path):
    ignore, results = shutil.ignore_patterns("__pycache__"), []
    package = shutil.copytree(ROOT / "actkern", tmp_path / "source" / "actkern", ignore=ignore)
    for formula in ("return x * x\n", "return x * x * x\n"):
        path = package / "kernels" / "arithmetic.py"
        path.write_text(path.read_text().replace("return x * x\n", formula))
        archive = shutil.make_archive(tmp_path / "archive", "zip", package.parent)
        variables = {"ACTKERN_CACHE_DIR": tmp_path / "cache"}
        code = "print(act.square(3.0), 'archive' in act.__file__)"
        results.append(run_python(code, tmp_path, first=archive, **variables))
    assert results == ["9.0 True", "27.0 True"]


def test_code_is_not_stored_once_the_sources_have_changed(tmp_path):
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "actkern", tmp_path / "actkern", ignore=ignore)
    code = "open('actkern/dtypes.py', 'a').write('# edited'); print(act.square(3.0))"
    assert run_python(code, tmp_path, ACTKERN_CACHE_DIR=tmp_path / "cache") == "9.0"
    assert not (tmp_path / "cache").exists()


def test_everything_works_with_numbas_compiler_switched_off():
    code = """
        import scipy.sparse
        from numba import njit
        x, A = np.float32([[4, 0], [9, 16]]), scipy.sparse.csr_array(np.float32([[4, 0], [9, 16]]))
        compiled = njit(lambda x: act.sqrt(x))
        roots = [act.sqrt(x), act.sqrt.ufunc(x), compiled(x), act.sqrt(A).toarray()]
        print(all(np.array_equal(each, np.sqrt(x)) for each in roots), act.trace(act.triu(A)))
        print(act.softmax(x * 0)[0, 0], act.fuse(lambda x: x + 1)(x)[0, 0], act.gelu.ufunc(0.0))
    """
    assert run_python(code, NUMBA_DISABLE_JIT=1).split() == ["True", "20.0", "0.5", "5.0", "0.0"]
