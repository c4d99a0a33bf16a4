"""The ufuncs on lanes, against NumPy's and SciPy's own. Many share a kernel, to compile less."""

from functools import cache

import mpmath
import numpy as np
import pytest
from scipy import special

from actkern.calls import jobs
from actkern.kernels.universal import SLOPES, UFUNCS
from actkern.lanes import Lanes, Mask
from actkern.lanes.row import Program
from actkern.targets.choice import default_target
from actkern.targets.job import Input, Job, Output
from tests.harness import assert_same_bits

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
on_both_targets = pytest.mark.parametrize(
    "target", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)], indirect=True
)

FLOATS = ["float32", "float64"]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
COMPARISONS = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
EXTREMES = ["maximum", "minimum", "fmax", "fmin"]
# These are ops, whose accuracy is tested elsewhere.
OPS = [
    *("exp", "expm1", "log", "log1p", "expit", "logit", "erf", "erfc"),
    *(arc + name + h for arc in ("", "arc") for name in ("sin", "cos", "tan") for h in ("", "h")),
]
ROUNDED = [
    *("power", "exp2", "cbrt", "log2", "log10", "logaddexp", "xlogy", "ndtr", "hypot", "arctan2"),
    *("deg2rad", "radians", "rad2deg", "degrees"),
]
EXACT = [name for name in UFUNCS if name not in OPS + ROUNDED]
EXPONENTS = [1, 2, 3, 4, 5, 6, 13, 16, -1, -2, -3, -16, 0.5, -0.5, 1.5, -1.5]


def ufunc(name):
    return getattr(np, name, None) or getattr(special, name)


def program(row, calls):
    """A call is a name, then which slope or None, then a literal second operand or None."""

    def step():
        inputs = [row.read(i) for i in range(len(row.inputs))]
        x, y = (each != 0 if row.inputs[0].dtype == bool else each for each in inputs)
        for position, (name, slope, literal) in enumerate(calls):
            second = y if literal is None else Lanes.constant(y.builder, literal, y.dtype)
            operands = (x, second)[: ufunc(name).nin]
            if slope is None:
                result = UFUNCS[name](*operands)
            else:
                result = (SLOPES[name][slope] or (lambda *_: x.like(0)))(x.like(-2), *operands)
            dtype = row.outputs[position].dtype
            assert isinstance(result, Mask) if dtype.kind == "b" else result.dtype == dtype, name
            row.write(position, result.astype("u1") if dtype.kind == "b" else result)

    row.each(step)


def loop_of(name, *dtypes):
    return ufunc(name).resolve_dtypes((*dtypes[: ufunc(name).nin], None))


def has_loop(name, dtype):
    function = ufunc(name)
    return any(each.startswith(dtype.char * function.nin + "->") for each in function.types)


def run(calls, x, y, weight=100):
    """A heavy kernel works on one vector at a time, and so compiles soonest."""
    outputs = tuple(Output(loop_of(name, x.dtype, y.dtype)[-1]) for name, *_ in calls)
    inputs, compute = (Input(0, x.dtype), Input(1, y.dtype)), np.dtype(f"u{x.itemsize}")
    code, target = Program(program, calls=tuple(calls)), default_target.get()
    job = Job(code, compute, inputs, outputs, target, weight=weight)
    return jobs.as_tuple(jobs.run(job, (x, y, None)))


def values(names, x, y):
    results = []
    for start in range(0, len(names), 28):
        results += run([(name, None, None) for name in names[start : start + 28]], x, y)
    return dict(zip(names, results, strict=True))


def expected(name, x, y):
    return ufunc(name)(*(x, y)[: ufunc(name).nin])


def edges(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        info = np.finfo(dtype)
        sizes = [0, info.smallest_subnormal, info.tiny / 3, info.tiny, 0.1, 0.5, 1, 1.5, 2, 2.5, 3]
        sizes += [1 - info.epsneg, 0.5 / info.eps, 1 / info.eps, info.max / 3, info.max, np.inf]
        return np.array([*sizes, *np.negative(sizes), np.nan], dtype)
    info = np.iinfo(dtype)
    numbers = [*range(-3, 4), info.bits - 1, info.bits, 2**52, 2**53 + 1, 2**63]
    numbers += [info.min, info.min + 1, info.max - 1, info.max]
    return np.array([n for n in numbers if info.min <= n <= info.max], dtype)


@cache
def pairs(dtype, count=3000):
    """Every pair of edge values, then random ones: of any size, of like size, and everyday."""
    dtype, random = np.dtype(dtype), np.random.default_rng(0)
    grid = np.reshape(np.meshgrid(edges(dtype), edges(dtype)), (2, -1))
    if dtype.kind == "b":
        return np.tile(grid, 50)
    anything = np.frombuffer(random.bytes(2 * count * dtype.itemsize), dtype).reshape(2, -1)
    if dtype.kind == "f":
        anything = anything * 1  # quiets the NaNs
        alike = anything[0] * np.exp(random.normal(0, 5, (2, count)))
        everyday = random.normal(0, 1, (2, count)) * random.choice([1, 10, 300], (2, count))
        drawn = [alike, everyday, everyday.round(1)]
    else:
        drawn = [anything >> random.integers(0, 8 * dtype.itemsize, (2, count)).astype(dtype)]
    return np.hstack([grid, anything, *(each.astype(dtype) for each in drawn)])


def widened(x):
    return x.astype(np.float64 if x.dtype == np.float32 else np.longdouble)


def assert_close(name, got, exact, ulps=4, scale=0):
    """A ULP is that of the exact value, or of `scale` if that is larger."""
    info, rounded = np.finfo(got.dtype), exact.astype(got.dtype)
    size = np.clip(np.fmax(abs(rounded), scale), info.tiny, info.max / 2).astype(got.dtype)
    error = abs(got - exact) / np.spacing(size)
    is_right = (error <= ulps) | (got == rounded) | (np.isnan(got) & np.isnan(exact))
    is_right &= (exact != 0) | (got != 0) | (np.signbit(got) == np.signbit(exact)) | np.any(scale)
    wrong = np.flatnonzero(~is_right)[:3]
    assert not len(wrong), f"{name} at {wrong}: {got[wrong]}, not {exact[wrong]}"


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS])
@on_both_targets
def test_integers_and_bools_are_exact(dtype):
    x, y = pairs(dtype)
    for name, got in values([name for name in UFUNCS if has_loop(name, x.dtype)], x, y).items():
        if name == "power":
            truncated = np.where(abs(x) == 1, x ** (y & 1), 0)
            want = np.where(y < 0, truncated, x ** np.maximum(y, 0))
        elif name == "reciprocal":  # NumPy's is undefined at 0
            want = np.where(x == 0, 0, np.reciprocal(x))
        else:
            want = expected(name, x, y)
        np.testing.assert_array_equal(got, want, name, strict=True)


@pytest.mark.parametrize("dtypes", [("int64", "uint64"), ("uint64", "int64")])
@on_both_targets
def test_signed_and_unsigned_are_compared_by_value(dtypes):
    x, y = (each.ravel() for each in np.meshgrid(*(edges(np.dtype(each)) for each in dtypes)))
    for name, got in values(COMPARISONS, x, y).items():
        assert got.tolist() == expected(name, x.astype(object), y.astype(object)).tolist(), name


@pytest.mark.parametrize("dtype", ["int16", "int64"])
@on_both_targets
def test_integers_beside_literals(dtype):
    x, y = pairs(dtype)
    calls = [(name, None, n) for name in ("floor_divide", "remainder") for n in (0, -1, 7, -60)]
    calls += [("power", None, n) for n in (0, 1, 11)]
    for (name, _, n), got in zip(calls, run(calls, x, y), strict=True):
        np.testing.assert_array_equal(got, expected(name, x, n), f"{name} {n}")


@pytest.mark.parametrize("dtype", FLOATS)
@on_both_targets
def test_floats_that_have_numpys_bits(dtype):
    x, y = pairs(dtype)
    for name, got in values([name for name in EXACT if has_loop(name, x.dtype)], x, y).items():
        want = expected(name, x, y)
        if name in EXTREMES:  # which of two zeros NumPy takes depends on the processor
            got, want = got + 0, want + 0
        assert_same_bits(got, want)


@pytest.mark.parametrize("dtype", FLOATS)
@on_both_targets
def test_floats_that_are_rounded(dtype):
    x, y = pairs(dtype)
    results, wide_x, wide_y = values(ROUNDED, x, y), widened(x), widened(y)
    # Without a wider type, the reference has an error of its own.
    ulps = 4 if np.finfo(wide_x.dtype).eps < np.finfo(dtype).eps else 6

    exact = np.where((x == 0) & (y == y), 0, wide_x * np.log(wide_y))
    assert_close("xlogy", results.pop("xlogy"), exact, ulps)
    # As in NumPy, the difference is rounded, and the larger operand may cancel with the rest.
    larger = np.maximum(wide_x, wide_y)
    exact = larger + np.log1p(np.exp(-abs(widened(np.where(x == y, 0, x - y)))))
    assert_close("logaddexp", results.pop("logaddexp"), exact, ulps, np.nan_to_num(abs(larger)))
    with mpmath.workprec(80):  # SciPy's loses digits in the tail
        exact = [str(mpmath.ncdf(float(each))) for each in np.clip(x[::13], -50, 50)]
    assert_close("ndtr", results.pop("ndtr")[::13], np.array(exact).astype(wide_x.dtype), ulps)
    for name, got in results.items():
        assert_close(name, got, expected(name, wide_x, wide_y), ulps)


@pytest.mark.parametrize("dtype", FLOATS)
@on_both_targets
def test_whole_answers_are_exact(dtype):
    info = np.finfo(dtype)
    octaves = np.arange(info.minexp - info.nmant, info.maxexp).astype(dtype)
    decades, roots = np.arange(-37, 39, dtype=dtype), np.arange(-255, 256, dtype=dtype)
    doublings = np.ldexp(info.dtype.type(1), octaves.astype(int))
    for name, x, want in [
        ("exp2", octaves, doublings),
        ("log2", doublings, octaves),
        ("log10", np.array([f"1e{n:.0f}" for n in decades], dtype), decades),
        ("cbrt", roots * roots * roots, roots),
    ]:
        x, want = (np.resize(each, len(pairs(dtype)[0])) for each in (x, want))
        assert_same_bits(values(ROUNDED, x, x)[name], want)


@pytest.mark.parametrize("dtype", FLOATS)
@on_both_targets
def test_literal_exponents(dtype):
    x, y = pairs(dtype)
    results = run([("power", slope, p) for slope in (None, 0) for p in EXPONENTS], x, y)
    wide, is_everyday = widened(x), (abs(x) > 0.01) & (abs(x) < 100)
    for p, got, slope in zip(EXPONENTS, results, results[len(results) // 2 :], strict=False):
        exact = np.sqrt(wide) if p == 0.5 else wide ** np.full_like(wide, p)
        assert_close(f"x**{p}", got, exact, 5 if wide.dtype == x.dtype else 4)
        assert_close(f"its slope, {p}", slope[is_everyday], (-2 * p * exact / x)[is_everyday], 6)


@pytest.mark.parametrize("shapes", [((), (-1,)), ((-1, 1), (3,))])
@pytest.mark.parametrize(
    ("dtype", "names"), [("float32", ["remainder", "arctan2"]), ("int64", ["fmod", "power"])]
)
def test_loops_and_branches_broadcast(dtype, names, shapes):
    x, y = (
        each[-4000:].reshape(shape) if -1 in shape else np.full(shape, 7, dtype)
        for each, shape in zip(abs(pairs(dtype) // 2), shapes, strict=True)
    )
    results = run([(name, None, None) for name in names], x, y, weight=8)
    for name, got in zip(names, results, strict=True):
        np.testing.assert_allclose(got, expected(name, x, y), 1e-6, 1e-44, err_msg=name)


def everyday():
    return np.random.default_rng(1).uniform(-3, 3, (2, 500))


def test_ops_answer_to_numpys_names():
    x, y = everyday()
    for name, got in values(OPS, x, y).items():
        np.testing.assert_allclose(got, expected(name, x, y), 1e-13, err_msg=name)


def slopes(names, x, y):
    calls = [(name, i, None) for name in names for i in range(ufunc(name).nin)]
    results = [got for i in range(0, len(calls), 28) for got in run(calls[i : i + 28], x, y)]
    return {call[:2]: got / -2 for call, got in zip(calls, results, strict=True)}


@on_both_targets
def test_slopes_match_finite_differences():
    point, h = everyday(), 1e-7
    for (name, i), got in slopes([name for name in SLOPES if name not in OPS], *point).items():
        step = h * np.eye(2)[i, :, None]
        want = (expected(name, *point + step) - expected(name, *point - step)) / (2 * h)
        exists = np.isfinite(want)
        np.testing.assert_allclose(got[exists], want[exists], 1e-5, 1e-6, err_msg=name)


def test_slopes_at_ties_and_extremes():
    inf, nan = np.inf, np.nan
    cases = [
        *((name, 2, 2, 0.5, 0.5) for name in EXTREMES),
        ("fmax", nan, 1, 0, 1),
        ("fmin", 1, nan, 1, 0),
        ("power", 0, 2, 0, 0),
        ("power", 0, 0, 0, 0),
        ("hypot", 0, 0, 0, 0),
        ("hypot", 3e30, -4e30, 0.6, -0.8),
        ("arctan2", 3e-30, 4e-30, 1.6e29, -1.2e29),
        ("arctan2", 1, inf, 0, 0),
        ("logaddexp", -inf, -inf, 0.5, 0.5),
        ("logaddexp", 0, -40, 1, 4.24835426e-18),
        ("xlogy", 0, 0, 0, 0),
    ]
    names, *columns = zip(*cases, strict=True)
    x, y, *want = np.array(columns, np.float32)
    got = slopes(sorted(set(names)), x, y)
    for case, name in enumerate(names):
        for i in range(2):
            assert got[name, i][case] == pytest.approx(want[i][case], 1e-6, 0), cases[case]
