"""The accuracy sweep's screens save time, and hide nothing from the reference."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pytest
from numpy.typing import NDArray

import reference
from actkern.ops.activations import OPS
from reference.arithmetic import Float64
from reference.inputs import apply, landmarks, samples

pytest.importorskip("gmpy2")

from tests.harness import run_python
from tools.accuracy import __main__ as command
from tools.accuracy import elementary, screens, sweep
from tools.accuracy.tables import use_tables
from tools.fit_tables import CURVES
from tools.machine_code import assembly

# With and without library functions, and with each allowance.
CASES = [
    ("square", {}),
    ("linear", {"alpha": 1.702, "beta": -0.3}),
    ("exp", {}),
    ("gelu_erf_bwd", {}),
]
NOTHING = sweep.Worst(-1.0, 0.0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("name", "parameters"), CASES, ids=[name for name, _ in CASES])
def test_screen(name: str, parameters: dict[str, Any], dtype: str) -> None:
    screen = sweep.screen_for(name, dtype, json.dumps(parameters))
    inputs = [samples(name, dtype, 200, **parameters), landmarks(name, dtype, 1, **parameters)]
    x = np.concatenate([np.array([0.7, -0.8], dtype), *inputs])
    got = apply(OPS[name], x, **parameters)

    def search(got: NDArray[Any], start: sweep.Worst) -> sweep.Worst:
        return sweep.search(name, parameters, x, got, screen, start)

    errors, bounds = reference.ulp_error(name, x, got, **parameters), screen.bounds(x, got)
    honest = search(got, NOTHING)
    assert honest.error == errors.max()
    assert not np.any(bounds < errors)
    assert np.mean(bounds <= honest.error) > 0.9
    for limit in (0.0, 0.25, 0.5, 1.0):
        assert screen.suspects(x, got, limit)[errors > limit].all()
    if name != "linear":  # Its allowance applies everywhere, and is left to the second stage.
        assert screen.suspects(x, got, honest.error).mean() < 0.5

    for wrong in (got[0] + 20 * np.spacing(got[0]), np.nan, np.inf, -got[0]):
        planted = got.copy()
        planted[0] = wrong
        error = reference.ulp_error(name, x[:1], planted[:1], **parameters)[0]
        assert error > reference.bound(name)
        assert search(planted, honest) == (error, x[0])

    # A finite result where the exact one is NaN.
    assert search(np.where(np.isnan(x), 1, got), honest).error == np.inf


@pytest.mark.parametrize(
    ("name", "rest"),
    [(name, ()) for name in ("exp", "expm1", "log", "log1p", "tanh", "normal_cdf")]
    + [("pow", (p,)) for p in (1.7, -2.0, 41.0, 0.0)],
)
def test_functions_are_well_inside_the_margin(name: str, rest: tuple[float, ...]) -> None:
    with np.errstate(all="ignore"):
        x = np.append(samples("exp", np.float32, 4000), [0, -0.0, -1, np.inf, -np.inf]) * 1.0
        got = np.array([elementary.FUNCTIONS[name](point, *rest) for point in x])
        exact = getattr(Float64, name)(x, *rest)
    got, exact = got.clip(-1e60, 1e60), exact.clip(-1e60, 1e60)
    np.testing.assert_allclose(got, exact, rtol=screens.MARGIN * 2.0**-24 / 64, atol=1e-70)


@pytest.mark.parametrize("stride", [1, 3, 1021])
def test_parts_cover_every_pattern(stride: int) -> None:
    tasks = list(sweep.split("exp", {}, stride, 0))
    first = [next(sweep.float32_chunks(task)).view(np.uint32)[0] for task in tasks]
    assert first == list(range(0, 2**32, sweep.FLOAT32_PER_TASK * stride))
    following = int(first[-1])
    for chunk in sweep.float32_chunks(tasks[-1]):
        assert chunk.view(np.uint32)[0] == following
        following += chunk.size * stride
    assert chunk.view(np.uint32)[-1] == range(0, 2**32, stride)[-1]


def test_summary(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    path, stride = tmp_path / "summary.json", 8191
    arguments = ["exp", "--stride", str(stride), "--samples", "100", "--json", str(path)]
    monkeypatch.setattr("sys.argv", ["accuracy", *arguments])
    monkeypatch.setattr(command, "run", lambda tasks, *_: {t.key: sweep.measure(t) for t in tasks})
    assert command.main() == 0

    (entry,) = json.loads(path.read_text())["ops"]
    for dtype in ("float32", "float64"):
        x = np.array([entry[dtype]["worst_input"]], dtype)
        assert reference.ulp_error("exp", x, OPS["exp"](x)) == entry[dtype]["max_ulp"]
    x = np.arange(0, 2**32, stride).astype(np.uint32).view(np.float32)
    unscreened = max(sweep.judge("exp", {}, x, OPS["exp"](x)), sweep.probe("exp", "{}"))
    assert entry["float32"]["max_ulp"] == unscreened.error
    assert entry["float32"]["inputs"] == x.size
    assert entry["float64"]["inputs"] >= 100


def check_tables():
    x = np.linspace(-6, 6, 999, dtype=np.float32)
    with TemporaryDirectory() as cache:
        use_tables(cache)
        for curve in CURVES:
            assert "column_" in assembly(OPS[curve.op], np.float32)
            y = apply(OPS[curve.op], wide := np.concatenate([x, 30 * x]))
            assert reference.ulp_error(curve.op, wide, y).max() <= reference.bound(curve.op)


def test_the_tables_of_avx512_on_any_processor():
    run_python("from tests import test_sweep; test_sweep.check_tables()")
