"""`supports` says what really runs, and ``python -m actkern`` what it runs on."""

import inspect
import subprocess
import sys

import numpy as np
import pytest
from ml_dtypes import bfloat16

import actkern as act
from actkern.dispatch import REGISTRY
from tests.harness import ROOT
from tests.matrix_inputs import TYPES
from tests.optional import torch
from tests.sparse_inputs import NATIVE, assemble

pytestmark = pytest.mark.filterwarnings("ignore:Sparse ... tensor support is in beta")

OTHERS = {"alg": "relu", "exponent": 2, "alpha": 0.5}
OTHERS |= {"shape": (2, 2, 2, 2), "x_shape": (2, 2), "y_shape": (), "cos": [0.6], "sin": [0.8]}
REFUSED = [np.dtype(code) for code in ("O", "U1", "m8[s]")]


def runs(name, dtype, layout):
    x = np.ones((2, 2), dtype)
    if layout != "dense" and dtype in (np.float16, bfloat16):  # SciPy has neither
        ones = torch.ones(2, 2, dtype=getattr(torch, str(x.dtype)))
        x = ones.to_sparse(layout=getattr(torch, f"sparse_{layout}"))
    elif layout != "dense":
        x = assemble(layout, (2, 2), np.indices((2, 2)).reshape(2, -1), x.ravel())
    op = getattr(act, name)
    declared = inspect.signature(op).parameters.values()
    required = [p.name for p in declared if p.default is p.empty and p.kind != p.VAR_KEYWORD]
    has_scalar_dy = name.endswith(("logsumexp_bwd", "cross_entropy_bwd", "gated_bwd"))
    others = OTHERS | {"dy": 1.0} if has_scalar_dy else OTHERS
    try:
        op(*(others.get(argument, x) for argument in required))
    except TypeError:
        return False
    except ValueError as error:
        assert "map_values" in str(error)
        act.sparse.map_values(op, x)
    return True


@pytest.mark.parametrize("name", REGISTRY)
def test_every_name_in_every_layout(name):
    for layout in ("dense", *NATIVE):
        for dtype in map(np.dtype, ("f4", "c8", *REFUSED * (layout == "dense"))):
            assert act.supports(name, dtype, layout) is runs(name, dtype, layout), (dtype, layout)


@pytest.mark.parametrize("name", ["relu", "abs_bwd", "tril", "where", "trace"])
def test_every_type(name):
    for layout in ("dense", "csr"):
        for dtype in (*TYPES, np.dtype("g"), np.dtype("G")):
            assert act.supports(name, dtype, layout) is runs(name, dtype, layout), (dtype, layout)


@pytest.mark.cuda
@pytest.mark.parametrize("name", ["relu", "abs_bwd", "tril", "where", "trace", "softmax"])
@pytest.mark.parametrize("layout", ["dense", "csr"])
def test_on_cuda(name, layout):
    for dtype in map(np.dtype, ("?", "i2", "f2", "f4", "c8", "G")):
        with act.target("cuda"):
            assert act.supports(name, dtype, layout, "cuda") is runs(name, dtype, layout), dtype


def test_questions_that_have_no_answer():
    assert not act.supports("cosine", "f4")
    assert act.supports(act.relu, ">f4")
    with pytest.raises(ValueError, match=r"^supports: layout='bsr' is not one of 'dense'"):
        act.supports("relu", "f4", "bsr")
    with pytest.raises(ValueError, match=r"^supports: target='gpu' is not one of 'cpu'"):
        act.supports("relu", "f4", target="gpu")


@pytest.mark.cpu_only
def test_the_report_of_the_installation(monkeypatch):
    monkeypatch.setenv("ACTKERN_NUM_THREADS", "5")
    printed = subprocess.check_output([sys.executable, "-m", "actkern"], cwd=ROOT, text=True)
    report = {line[:13].strip(): line[14:] for line in printed.splitlines()}
    assert (report["actkern"], report["numpy"]) == (act.__version__, np.__version__)
    assert report["threads"] == "5"
    assert report["vector width"] in ("128 bits", "256 bits", "512 bits")
    assert report["CUDA"].startswith("not available: ") or "(sm_" in report["CUDA"]
