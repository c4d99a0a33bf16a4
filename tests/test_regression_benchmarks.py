"""Each regression benchmark runs once, untimed, so that none rots."""

import pytest

import actkern as act
from actkern.dispatch import REGISTRY
from actkern.kernels import DEFINITIONS
from benchmarks.regression import suite


@pytest.fixture(autouse=True)
def restore_the_thread_count():
    before = act.get_num_threads()
    yield
    act.set_num_threads(before)


def test_speed_covers_every_op():
    speed = suite.Speed()
    speed.seconds = 0
    times, (cases,) = speed.setup_cache(), speed.params
    aliases = {name for name, definition in DEFINITIONS.items() if definition.is_alias}
    assert {case.split()[0] for case in cases} >= {*REGISTRY, "fuse"} - aliases
    assert all(speed.track_time(times, case) > 0 for case in cases)


def test_start():
    start = suite.Start()
    start.processes_per_state = 1
    times = start.setup_cache()
    assert all(start.track_time(times, step) > 1 for step in start.params[0])


def test_memory_sees_a_new_result():
    peaks = {case: suite.Memory().track_peak(case) for case in suite.Memory.params[0]}
    assert peaks.pop("new result") > 2**24 > max(peaks.values())
