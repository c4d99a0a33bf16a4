"""One declaration gives a row op every route. The op is the manual's own example."""

import re

import pytest

from tests.harness import ROOT, run_python

CHECKS = """
import dask.array as da, numba, pandas as pd, torch, xarray as xr
from manual_example import unit, unit_bwd

rng = np.random.default_rng(0)
x, dy = rng.normal(size=(2, 6, 20))
leaf = torch.tensor(x, requires_grad=True)
y = torch.nn.functional.normalize(leaf, dim=1)
dx = torch.autograd.grad(y, leaf, torch.tensor(dy))[0]
y = y.detach()


def by_autograd(function):
    return torch.autograd.grad(function(leaf), leaf, torch.tensor(dy))[0]


padded = np.ma.masked_invalid(np.pad(x, [(0, 0), (0, 1)], constant_values=np.nan))
values = [
    unit(x),
    unit(x.T, axis=0).T,
    numba.njit(lambda x: unit(x))(x),
    act.fuse(lambda x: unit(3 * x))(x),
    unit(padded)[:, :-1].filled(),
    unit(pd.DataFrame(x)),
    unit(xr.DataArray(x, dims=("a", "b")), axis="b"),
    unit(da.from_array(x, 4)).compute(),
]
gradients = [
    unit_bwd(dy, x),
    act.bwd(unit)(dy, x),
    unit_bwd(da.from_array(dy, 4), x).compute(),
    by_autograd(unit),
    by_autograd(torch.compile(lambda x: unit(x), backend="aot_eager", fullgraph=True)),
]
for found, expected in [(values, y), (gradients, dx)]:
    for array in found:
        np.testing.assert_allclose(array, expected, 1e-12, 1e-14)
print(len(values), len(gradients))
"""


def test_the_manuals_row_op_takes_every_route(tmp_path):
    pytest.importorskip("torch")
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    (source,) = re.findall(r"```python\n(from __future__.*?)```", page, re.DOTALL)
    (tmp_path / "manual_example.py").write_text(source, encoding="utf-8")
    assert run_python(CHECKS, first=tmp_path) == "8 5"
