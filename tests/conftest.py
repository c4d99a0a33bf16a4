import gc
import sys
from functools import cache

import pytest
from hypothesis import HealthCheck, settings

import actkern as act
from actkern.calls import plans
from actkern.targets.cpu import runtime
from tests import gpu_emulation, sampling

# The same examples on every run. No deadline, because the first example compiles.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

ON_BOTH_TARGETS = {
    "accuracy", "against_pytorch", "aliases", "autograd", "eltwise", "errors", "every_kind",
    "fuse", "fuse_anything", "fuse_effects", "fuse_quotients", "fuse_reductions",
    "fuse_gradients", "fuse_numpy", "fuse_random", "gated", "gradient_range",
    "gradient_rules", "linear_loss", "long_rows", "losses", "pairs",
    "matrix_errors", "matrix_selection", "matrix_sums", "norms", "softmax", "sparse_activations",
    "sparse_bands", "sparse_errors", "sparse_operands", "sparse_products",
    "sparse_autograd", "sparse_softmax", "special_values", "types", "ufunc_parity",
}  # fmt: skip
has_real_gpu = cache(gpu_emulation.has_real_driver)


def pytest_addoption(parser):
    parser.addoption(
        "--exhaustive", action="store_true", help="run whole the cross products that are sampled"
    )


def pytest_configure(config):
    sampling.is_exhaustive = config.getoption("exhaustive")
    # A compilation makes many objects that die with it. By default they live to be scanned again
    # and again, beside all of PyTorch's and pytest's.
    gc.set_threshold(200_000)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True, scope="module")
def small_heap():
    """What earlier tests left would slow every collection, and every search for a stand-in."""
    gc.collect()
    gc.freeze()


def pytest_generate_tests(metafunc):
    module = metafunc.module.__name__.rpartition(".test_")[2]
    if module in ON_BOTH_TARGETS and not metafunc.definition.get_closest_marker("cpu_only"):
        targets = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
        metafunc.parametrize("target", targets, indirect=True)


@pytest.hookimpl(tryfirst=True)  # so that -k and -m do not change the sample
def pytest_collection_modifyitems(config, items):
    def is_impossible(item):
        if item.get_closest_marker("cuda") and sys.platform != "linux":
            return True
        return item.get_closest_marker("emulated") and has_real_gpu()

    unwanted = sampling.left_out(items) | {*filter(is_impossible, items)}
    config.hook.pytest_deselected(items=[item for item in items if item in unwanted])
    items[:] = [item for item in items if item not in unwanted]


@pytest.fixture(scope="session")
def gpu():
    """The emulated machine, or None where there is a real one."""
    if has_real_gpu():
        return None
    machine = gpu_emulation.install()
    if not sampling.is_exhaustive:
        gpu_emulation.assemble_only_new_instructions()
    return machine


@pytest.fixture(autouse=True)
def target(request):
    """Where the test's calls are computed, unless they say otherwise."""
    if request.node.get_closest_marker("cuda"):
        request.getfixturevalue("gpu")
    name = getattr(request, "param", "cpu")
    if name == "cpu":  # left implicit, as it is for most users
        yield name
    else:
        with act.target(name):
            yield name


@pytest.fixture
def always_recorded(monkeypatch):
    """Otherwise a small call whose body must run again would be left to its arrays' library."""
    monkeypatch.setattr("actkern.fusion.choosing.WORTH_RECORDING", 0)


@pytest.fixture
def eager_threads(monkeypatch):
    """Four threads, which share even a small call."""
    monkeypatch.setattr(runtime, "picoseconds", lambda *_: 10**6)
    before = act.get_num_threads()
    act.set_num_threads(4)
    plans.PLANS.clear()
    yield
    act.set_num_threads(before)
    plans.PLANS.clear()
