"""rotary and gated, against their formulas in float64 and against PyTorch's autograd."""

from math import inf, nan

import numpy as np
import pytest
from ml_dtypes import bfloat16
from scipy import special

import actkern as act
from actkern.dtypes import epsilon
from tests.gpu_libraries import CuPy, Numba, PyTorch, each_library
from tests.harness import assert_same_bits, normal
from tests.optional import torch
from tests.torch_calls import compare, compiling, tensor

library = each_library(Numba, CuPy, PyTorch)
UNITS = {
    "glu": special.expit,
    "swiglu": lambda gate: gate * special.expit(gate),
    "geglu": lambda gate: gate * special.ndtr(gate),
}


def turned(x, cos, sin, interleaved=False):
    """A rotation is a product of complex numbers."""
    x = np.float64(x)
    first, second = (x[..., ::2], x[..., 1::2]) if interleaved else np.split(x, 2, -1)
    z = (first + 1j * second) * (np.float64(cos) + 1j * np.float64(sin))
    if interleaved:
        return np.stack([z.real, z.imag], -1).reshape(*z.shape[:-1], x.shape[-1])
    return np.concatenate([z.real, z.imag], -1)


def angles(*shape, dtype=np.float32):
    theta = normal(shape, np.float64, seed=1)
    return np.cos(theta).astype(dtype), np.sin(theta).astype(dtype)


def heads(batch, count, tokens, width, dtype=np.float32):
    """Gives queries as attention lays them out."""
    return normal((batch, tokens, count, width), dtype).swapaxes(1, 2)


@pytest.mark.parametrize(
    ("dtype", "width", "interleaved"),
    [
        ("f4", 64, False),
        ("f4", 6, True),
        (bfloat16, 128, False),
        ("f2", 2, False),
        ("f8", 40, True),
    ],
)
def test_rotary(dtype, width, interleaved):
    x, (cos, sin) = heads(2, 3, 7, width, dtype), angles(2, 1, 7, width // 2)
    tolerance = {"rtol": epsilon(x.dtype), "atol": 16 * min(epsilon(x.dtype), 2**-23)}
    for op, sign in ((act.rotary, 1), (act.rotary_bwd, -1)):
        y = op(x, cos, sin, interleaved=interleaved)
        assert (y.dtype, y.strides) == (x.dtype, x.strides)
        expected = turned(x, cos, sign * sin, interleaved)
        np.testing.assert_allclose(np.float64(y), expected, **tolerance)


def test_rotary_broadcasts_and_follows_the_rules_for_types():
    cos, sin = angles(5, 2, dtype=np.float64)
    y = act.rotary(np.int16([[[1, 2, 3, 4]]] * 3), cos, sin)
    np.testing.assert_allclose(
        y, np.float32(turned([[[1, 2, 3, 4]]] * 3, cos, sin)), 1e-5, strict=True
    )
    assert act.rotary(np.ones((5, 4), "f2"), cos, sin, dtype="f8").dtype == np.float64
    assert act.rotary(np.ones((0, 5, 4)), cos, sin).shape == (0, 5, 4)
    assert act.rotary(np.ones((5, 0)), cos[:, :0], sin[:, :0]).shape == (5, 0)
    special_pairs = act.rotary([inf, nan, 1, 1], [0.6, 0.6], [0.8, 0.8])
    assert_same_bits(special_pairs, np.array([inf, nan, inf, nan]))


@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary_into_memory_that_it_reads(interleaved):
    cos, sin = angles(9, 4)
    for written in (slice(0, 8), slice(3, 11), slice(7, None, -1)):
        room = normal((9, 12))
        x, out = room[:, :8], room[:, written]
        expected = act.rotary(x, cos, sin, interleaved=interleaved)
        assert act.rotary(x, cos, sin, interleaved=interleaved, out=out) is out
        assert_same_bits(out, expected)


@pytest.mark.parametrize(
    ("unit", "shape", "axis", "gate"),
    [
        ("swiglu", (5, 200), -1, "first"),
        ("glu", (3, 6, 7), 1, "second"),
        ("geglu", (2, 9), 0, "first"),
    ],
)
def test_gated(unit, shape, axis, gate):
    x, options = normal(shape, np.float64), {"axis": axis, "gate": gate}

    def exact(x):
        halves = np.split(x, 2, axis)[:: 1 if gate == "first" else -1]
        return UNITS[unit](halves[0]) * halves[1]

    y = act.gated(x, unit, **options)
    np.testing.assert_allclose(y, exact(x), 1e-13, strict=True)
    dy, step = normal(y.shape, np.float64, 1), normal(shape, np.float64, 2) * 1e-6
    change = np.sum(dy * (exact(x + step) - exact(x - step))) / 2
    assert np.sum(act.gated_bwd(dy, x, unit, **options) * step) == pytest.approx(change, 1e-7)


def test_gated_has_the_bits_of_the_unit_at_every_length():
    """Lengths that share a plan have halves that must not."""
    for length in (18, 30, 32, 40, 64, 100):
        x = normal((20, length))
        gate, up = np.split(x, 2, -1)
        assert_same_bits(act.gated(x), act.swiglu(gate, up))
    y = act.gated(x, "geglu", approximate="tanh", out=gate.copy())
    assert_same_bits(y, act.geglu(gate, up, approximate="tanh"))
    expected = np.concatenate(act.swiglu_bwd(2.0, gate, up), -1)
    assert_same_bits(act.gated_bwd(2.0, x, out=x), expected)


def test_rows_that_overlap():
    for step in (32, 33):
        x = np.lib.stride_tricks.sliding_window_view(normal(400), 64)[::step][:4]
        assert_same_bits(act.gated(x), act.swiglu(x[:, :32], x[:, 32:]))


def test_a_length_is_checked_in_every_call():
    cos, sin = angles(40)
    act.rotary(normal(80), cos, sin)
    out = np.zeros(82, "f4")
    act.rotary(normal(80), cos, sin, out=out[:80].copy())
    with pytest.raises(
        ValueError, match=r"rotary: x has 82 elements .* cos needs 41 there, not 40"
    ):
        act.rotary(normal(82), cos, sin, out=out)
    assert not out.any()
    act.gated(normal(80))
    with pytest.raises(ValueError, match=r"gated: x has 81 elements .* needs an even number"):
        act.gated(normal(81))
    act.gated_bwd(cos, normal(80))
    with pytest.raises(ValueError, match="so dy needs 41 there, not 40"):
        act.gated_bwd(cos, normal(82))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: act.rotary([1.0, 2], 1, [0]), ValueError, "cos is a scalar"),
        (lambda: act.rotary(np.ones((3, 2)), np.ones((2, 1)), [0]), ValueError, "must broadcast"),
        (lambda: act.rotary([1j, 2], [1], [0]), TypeError, "x has type complex128"),
        (lambda: act.rotary([1, 2], [1], [0], interleaved="no"), TypeError, "True or False"),
        (lambda: act.rotary([1, 2], [1], [0], out=np.ones(3)), ValueError, "out has shape"),
        (lambda: act.gated(1.0), ValueError, "x is a scalar"),
        (lambda: act.gated([1, 2], "relu"), ValueError, "unit='relu' is not one of"),
        (lambda: act.gated([1, 2], gate=0), ValueError, "gate=0 is not one of"),
        (lambda: act.gated([1, 2], approximate="tanh"), ValueError, "only for unit='geglu'"),
        (lambda: act.gated([1, 2], axis=1), np.exceptions.AxisError, "out of bounds"),
        (lambda: act.gated_bwd([1, 2], [1, 2]), ValueError, "the forward result has shape"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_autograd():
    x, (cos, sin) = tensor(2, 3, 4, dtype="float64", grad=True), tensor(2, 5, 1, 1, 2)
    assert torch.autograd.gradcheck(lambda x: act.rotary(x, cos, sin, interleaved=True), x)
    y, expected = act.gated(x, "glu", axis=0, gate="second"), torch.nn.functional.glu(x, 0)
    slopes = [torch.autograd.grad(result, x, x[:1].detach()) for result in (y, expected)]
    torch.testing.assert_close((y, slopes[0]), (expected, slopes[1]))
    with pytest.raises(TypeError, match="rotary has no gradient for cos or sin"):
        act.rotary(x, cos.requires_grad_(), sin)


def both(x, cos):
    return act.rotary(x.transpose(0, 1), cos, cos.flip(0)), act.gated(x, axis=2)


@compiling
@pytest.mark.cpu_only
def test_compiled_with_changing_sizes():
    sizes = [(3, 5, 8), (4, 7, 12), (6, 6, 4)]
    calls = [(tensor(t, h, n, grad=True), tensor(t, n // 2)) for t, h, n in sizes]
    assert compare(both, *calls, dynamic=True) == 1


@compiling
@pytest.mark.cpu_only
def test_exported():
    class Model(torch.nn.Module):
        def forward(self, x, cos):
            return both(x, cos)

    tokens, pairs = torch.export.Dim("tokens"), torch.export.Dim("pairs", min=2)
    shapes = {0: tokens, 2: 2 * pairs}, {0: tokens, 1: pairs}
    program = torch.export.export(Model(), (tensor(3, 5, 8), tensor(3, 4)), dynamic_shapes=shapes)
    inputs = tensor(7, 5, 12), tensor(7, 6)
    torch.testing.assert_close(program.module()(*inputs), both(*inputs))


@pytest.mark.cuda
@pytest.mark.cpu_only
def test_arrays_on_a_gpu(library):
    for seed in range(3):  # a repeated call takes a shorter way, with new addresses
        x, (cos, sin) = normal((5, 3, 64), seed=seed), angles(5, 1, 32)
        on_gpu = [*map(library.put, (x, cos, sin))]
        assert_same_bits(library.get(act.rotary(*on_gpu)), act.rotary(x, cos, sin))
        expected = act.gated_bwd(cos, x, target="cuda")
        assert_same_bits(library.get(act.gated_bwd(on_gpu[1], on_gpu[0])), expected)
    with pytest.raises(ValueError, match="cos needs 33 there"):
        act.rotary(library.put(normal((5, 3, 66))), *on_gpu[1:])
    from_list = act.rotary(on_gpu[0], cos.tolist(), on_gpu[2])
    assert_same_bits(library.get(from_list), act.rotary(x, cos, sin))


@pytest.mark.cuda
@pytest.mark.emulated
@pytest.mark.cpu_only
def test_attention_takes_one_launch_of_wide_accesses(gpu, monkeypatch):
    library = PyTorch(gpu, monkeypatch)
    x = library.put(normal((2, 9, 4, 64), bfloat16)).transpose(1, 2)
    cos, sin = (library.put(table)[:, None, :, :32] for table in angles(1, 9, 64, dtype=bfloat16))
    with gpu.recording() as record:
        act.rotary(x, cos, sin)
    (launch,) = record.launches
    accesses = [
        line for line in launch.ptx.splitlines() if "ld.global" in line or "st.global" in line
    ]
    assert sum(".v4." in line or ".v2." in line for line in accesses) >= 6


@pytest.mark.cpu_only
def test_masked_arrays_hide_the_whole_pair():
    x = np.ma.array([1.0, 2, 3, 4, 5, 6], mask=[1, 0, 0, 0, 0, 0])
    cos, sin = np.ma.array([0.6] * 3, mask=[0, 0, 1]), [0.8] * 3
    y = act.rotary(x, cos, sin)
    assert y.mask.tolist() == [True, False, True] * 2
    np.testing.assert_allclose(y.compressed(), turned([2, 5], [0.6], [0.8]))
    assert act.gated(x).mask.tolist() == [True, False, False]
    assert act.gated_bwd(cos, x).mask.tolist() == [True, False, True] * 2


@pytest.mark.cpu_only
def test_dask_joins_the_chunks_of_a_row():
    dask = pytest.importorskip("dask.array")
    x, (cos, sin) = normal((4, 6, 8)), angles(6, 4)
    lazy = dask.from_array(x, (2, 4, 3))
    for result, expected in [
        (act.rotary(lazy, dask.from_array(cos, 3), sin), act.rotary(x, cos, sin)),
        (act.gated(lazy, axis=1), act.gated(x, axis=1)),
        (act.gated_bwd(2.0, lazy), act.gated_bwd(2.0, x)),
    ]:
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
        assert_same_bits(result.compute(), expected)
    with pytest.raises(ValueError, match="cos needs 4 there, not 3"):
        act.rotary(lazy, cos[:, :3], sin[:, :3])


@pytest.mark.cpu_only
def test_labels_are_matched_and_kept():
    xarray, pandas = pytest.importorskip("xarray"), pytest.importorskip("pandas")
    x, (cos, sin) = normal((3, 5, 8)), angles(3, 4)
    labelled = xarray.DataArray(x, {"token": [7, 8, 9], "d": range(8)}, ("token", "head", "d"))
    tables = [
        xarray.DataArray(a, {"token": [7, 8, 9]}, ("token", "pair"))[::-1] for a in (cos, sin)
    ]
    expected = labelled.copy(data=act.rotary(x, cos[:, None], sin[:, None]))
    xarray.testing.assert_identical(act.rotary(labelled, *tables), expected)
    xarray.testing.assert_identical(act.gated(labelled), labelled[..., 4:].copy(data=act.gated(x)))

    frame = pandas.DataFrame(x[:, 0], [7, 8, 9], [*"abcdefgh"])
    expected = pandas.DataFrame(act.rotary(x[:, 0], cos, sin), frame.index, frame.columns)
    reversed_cos = pandas.DataFrame(cos, frame.index)[::-1]
    pandas.testing.assert_frame_equal(act.rotary(frame, reversed_cos, sin), expected)
    expected = pandas.DataFrame(act.gated(x[:, 0]), frame.index, [*"efgh"])
    pandas.testing.assert_frame_equal(act.gated(frame), expected)


@pytest.mark.cpu_only
def test_a_missing_value_stays_missing():
    pandas, polars = pytest.importorskip("pandas"), pytest.importorskip("polars")
    values = [None, 0.0, 3.0, 4.0]
    assert act.gated(polars.Series("a", values), "glu").to_list() == [None, 2.0]
    assert act.gated(pandas.Series(values, dtype="Float64"), "glu").tolist() == [pandas.NA, 2.0]
