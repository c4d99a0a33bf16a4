"""Large calls share threads, and any call is safe from any thread, in a fork and at exit."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import actkern as act
from actkern.targets.cpu import threads
from tests.harness import assert_same_bits, normal, run_python

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")


pytestmark = pytest.mark.usefixtures("eager_threads")


@pytest.mark.parametrize("shape", [(300_001,), (3, 100_003), (70_001, 2)])
def test_the_thread_count_changes_no_bit(shape):
    x, results = normal(shape), []
    for count in (1, 2, 3, 16):
        act.set_num_threads(count)
        assert act.get_num_threads() == count
        results.append(act.gelu_erf_bwd(x[..., :1], x))
        assert_same_bits(results[-1], results[0])


@pytest.mark.parametrize(("n", "error"), [(0, ValueError), (-1, ValueError), (1.5, TypeError)])
def test_a_bad_count_is_refused(n, error):
    with pytest.raises(error, match="set_num_threads: n must be"):
        act.set_num_threads(n)
    assert act.get_num_threads() == 4


@pytest.mark.parametrize(
    ("ours", "openmp", "expected"),
    [("3", "5", 3), ("", "5", 5), ("", "6,2", 6), ("many", "5", 5), ("0", "-1", 7), ("", "", 7)],
)
def test_the_default_count(monkeypatch, ours, openmp, expected):
    monkeypatch.setenv("ACTKERN_NUM_THREADS", ours)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(7)), raising=False)
    assert threads._default_count() == expected


def test_helpers_start_only_for_large_calls():
    code = """
        from actkern.targets.cpu.threads import Pool, _pool
        print(act.get_num_threads())
        for size in (1000, 2**22):
            act.tanh(np.ones(size))
            print(_pool[Pool.STARTED])
    """
    assert run_python(code, ACTKERN_NUM_THREADS=3).split() == ["3", "0", "2"]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the limit is not obeyed")
def test_the_caller_does_it_all_when_no_thread_can_start():
    code = """
        import os, resource, sys
        if resource.getrlimit(resource.RLIMIT_STACK)[0] != 2**50:  # a thread's stack is as large
            resource.setrlimit(resource.RLIMIT_STACK, (2**50, -1))
            os.execv(sys.executable, sys.orig_argv)
        from actkern.targets.cpu.threads import Pool, _pool
        x = np.arange(2.0**22)
        print(np.array_equal(act.square(x), x * x), _pool[Pool.STARTED])
    """
    assert run_python(code, ACTKERN_NUM_THREADS=3, OPENBLAS_NUM_THREADS=1) == "True 0"


def test_large_calls_from_several_threads_at_once():
    inputs = [normal(300_000, seed=seed) for seed in range(4)] * 5
    with ThreadPoolExecutor(4) as pool:
        for x, y in zip(inputs, pool.map(act.tanh, inputs), strict=True):
            assert np.allclose(y, np.tanh(x), rtol=1e-6, atol=0)


@needs_fork
def test_a_large_call_in_a_parent_its_forked_child_and_at_exit():
    code = """
        import atexit, os
        x = np.linspace(-5, 5, 2**22)

        def check(op=act.tanh, ufunc=np.tanh):
            print(np.allclose(op(x), ufunc(x), rtol=1e-14, atol=0), flush=True)

        check()
        if not os.fork():
            check()
            print(len(os.listdir('/proc/self/task')) > 1, flush=True)
            os._exit(0)
        os.wait()
        atexit.register(check)
        atexit.register(check, act.exp, np.exp)
    """
    assert run_python(code, ACTKERN_NUM_THREADS=2).split() == ["True"] * 5


@needs_fork
def test_sixteen_cold_threads_with_forks_in_the_middle(tmp_path):
    code = """
        import os, signal, threading, time
        x = np.linspace(0.1, 5, 2**19)
        pairs = [(act.tanh, np.tanh), (act.exp, np.exp), (act.log, np.log), (act.sqrt, np.sqrt)]
        start, verdicts, children = threading.Barrier(17), [], []

        def is_right(op, ufunc):
            return np.allclose(op(x), ufunc(x), rtol=1e-14, atol=0)

        def work(i):
            start.wait()
            verdicts.append(all(is_right(*pairs[i % 4]) for _ in range(3)))

        workers = [threading.Thread(target=work, args=(i,)) for i in range(16)]
        for worker in workers:
            worker.start()
        start.wait()
        for pair in pairs:
            time.sleep(0.1)
            if not (pid := os.fork()):
                signal.alarm(120)
                os._exit(not is_right(*pair))
            children.append(pid)
        for worker in workers:
            worker.join()
        print(sum(verdicts), [os.waitpid(pid, 0)[1] for pid in children])
    """
    assert run_python(code, ACTKERN_CACHE_DIR=tmp_path, ACTKERN_NUM_THREADS=2) == "16 [0, 0, 0, 0]"
