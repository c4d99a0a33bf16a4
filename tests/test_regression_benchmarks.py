"""Each regression benchmark runs once, untimed, so that none rots."""

from pathlib import Path

import pytest

import actkern as act
from actkern.dispatch import REGISTRY
from actkern.kernels import DEFINITIONS
from benchmarks.regression import suite
from tests.harness import run_python


@pytest.fixture(autouse=True)
def restore_the_thread_count():
    before = act.get_num_threads()
    yield
    act.set_num_threads(before)


def test_speed_covers_every_op():
    pytest.importorskip("torch")
    speed = suite.Speed()
    speed.seconds = 0
    times, (cases,) = speed.setup_cache(), speed.params
    aliases = {name for name, definition in DEFINITIONS.items() if definition.is_alias}
    assert {case.split()[0] for case in cases} >= {*REGISTRY, "fuse"} - aliases
    assert all(speed.track_time(times, case) > 0 for case in cases)


def test_asv_takes_no_helper_for_a_benchmark():
    pytest.importorskip("asv_runner")
    code = """
from asv_runner._aux import update_sys_path
from asv_runner.discovery import disc_benchmarks
update_sys_path(FOLDER)
found = {each.name for each in disc_benchmarks(FOLDER)}
assert found == {"suite.Speed.track_time", "suite.Start.track_time", "suite.Memory.track_peak"}
"""
    run_python(code.replace("FOLDER", repr(str(Path(suite.__file__).parent))))


def test_start():
    start = suite.Start()
    start.processes_per_state = 1
    times = start.setup_cache()
    assert all(start.track_time(times, step) > 1 for step in start.params[0])


def test_memory_sees_a_new_result():
    peaks = {case: suite.Memory().track_peak(case) for case in suite.Memory.params[0]}
    assert peaks.pop("new result") > 2**24 > max(peaks.values())
