"""NumPy and SciPy, as a careful user writes them: every pass goes into a buffer that exists."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import scipy
from scipy import special

from benchmarks.engines.case import ELEMENTARY, Array, Case, Way, page_aligned
from benchmarks.engines.chains import SLOPE_CHAINS

TITLE = "NumPy/SciPy"
VERSIONS = {"numpy": np.__version__, "scipy": scipy.__version__}
_CUBIC, _GELU_SCALE = 0.044715, math.sqrt(2 / math.pi)


class _Formulas:
    """A method for each op, which leaves its result in ``out``.

    The logistic function is spelled out where it is one step of several, since NumPy's vectorised
    ``exp`` outruns SciPy's scalar ``expit``.
    """

    def __init__(self, case: Case) -> None:
        self.parameters = case.parameters
        self.scratch, self.spare = page_aligned(case.out), page_aligned(case.out)
        self.mask = np.empty(case.out.shape, bool)

    def relu(self, x: Array, out: Array) -> None:
        np.maximum(x, 0, out=out)

    def relu_bwd(self, dy: Array, x: Array, out: Array) -> None:
        np.multiply(dy, np.greater(x, 0, out=self.mask), out=out)

    def linear(self, x: Array, out: Array) -> None:
        np.multiply(x, self.parameters["alpha"], out=out)
        out += self.parameters["beta"]

    def linear_bwd(self, dy: Array, x: Array, out: Array) -> None:
        np.multiply(dy, self.parameters["alpha"], out=out)

    def soft_relu(self, x: Array, out: Array) -> None:
        np.log1p(np.exp(x, out=out), out=out)

    def soft_relu_bwd(self, dy: Array, x: Array, out: Array) -> None:
        self._times_logistic(dy, x, out)

    def logistic(self, x: Array, out: Array) -> None:
        self._times_logistic(1, x, out)

    def logistic_bwd(self, dy: Array, x: Array, out: Array) -> None:
        self.logistic(x, self.scratch)
        self.logistic_bwd_use_dst(dy, self.scratch, out)

    def logistic_bwd_use_dst(self, dy: Array, y: Array, out: Array) -> None:
        np.subtract(1, y, out=out)
        out *= y
        out *= dy

    def tanh_bwd(self, dy: Array, x: Array, out: Array) -> None:
        self.tanh_bwd_use_dst(dy, np.tanh(x, out=out), out)

    def tanh_bwd_use_dst(self, dy: Array, y: Array, out: Array) -> None:
        np.subtract(1, np.square(y, out=out), out=out)
        out *= dy

    def elu(self, x: Array, out: Array) -> None:
        np.expm1(np.minimum(x, 0, out=out), out=out)
        np.maximum(x, out, out=out)

    def elu_bwd(self, dy: Array, x: Array, out: Array) -> None:
        self.exp_bwd(dy, np.minimum(x, 0, out=out), out)

    def elu_bwd_use_dst(self, dy: Array, y: Array, out: Array) -> None:
        np.minimum(y, 0, out=out)
        out += 1
        out *= dy

    def square_bwd(self, dy: Array, x: Array, out: Array) -> None:
        np.multiply(dy, x, out=out)
        out *= 2

    def sqrt_bwd(self, dy: Array, x: Array, out: Array) -> None:
        self.sqrt_bwd_use_dst(dy, np.sqrt(x, out=out), out)

    def sqrt_bwd_use_dst(self, dy: Array, y: Array, out: Array) -> None:
        np.divide(dy, y, out=out)
        out *= 0.5

    def abs_bwd(self, dy: Array, x: Array, out: Array) -> None:
        np.multiply(dy, np.sign(x, out=out), out=out)

    def exp_bwd(self, dy: Array, x: Array, out: Array) -> None:
        np.multiply(dy, np.exp(x, out=out), out=out)

    def mish(self, x: Array, out: Array) -> None:
        self.soft_relu(x, out)
        np.multiply(x, np.tanh(out, out=out), out=out)

    def mish_bwd(self, dy: Array, x: Array, out: Array) -> None:
        t = self.scratch
        self.soft_relu(x, t)
        np.tanh(t, out=t)
        self.swish(x, self.spare)
        self.tanh_bwd_use_dst(self.spare, t, out)
        out += t
        out *= dy

    def gelu_tanh(self, x: Array, out: Array) -> None:
        self._gelu_cubic(x, _CUBIC, out)
        self._times_logistic(x, out, out)

    def gelu_tanh_bwd(self, dy: Array, x: Array, out: Array) -> None:
        gate, x_times_inner_slope = self.scratch, self.spare
        self._gelu_cubic(x, _CUBIC, gate)
        self.logistic(gate, gate)
        self._gelu_cubic(x, 3 * _CUBIC, x_times_inner_slope)
        self.logistic_bwd_use_dst(x_times_inner_slope, gate, out)
        out += gate
        out *= dy

    def gelu_erf(self, x: Array, out: Array) -> None:
        np.multiply(x, special.ndtr(x, out=out), out=out)

    def gelu_erf_bwd(self, dy: Array, x: Array, out: Array) -> None:
        np.square(x, out=out)
        out *= -0.5
        self.exp_bwd(x, out, out)
        out *= 1 / math.sqrt(2 * math.pi)
        out += special.ndtr(x, out=self.scratch)
        out *= dy

    def swish(self, x: Array, out: Array) -> None:
        self._times_logistic(x, x, out)

    def swish_bwd(self, dy: Array, x: Array, out: Array) -> None:
        gate = self.scratch
        self.logistic(x, gate)
        self.logistic_bwd_use_dst(x, gate, out)
        out += gate
        out *= dy

    def clip(self, x: Array, out: Array) -> None:
        x.clip(self.parameters["low"], self.parameters["high"], out=out)

    def clip_bwd(self, dy: Array, x: Array, out: Array) -> None:
        np.multiply(dy, np.greater(x, self.parameters["low"], out=self.mask), out=out)
        out *= np.less_equal(x, self.parameters["high"], out=self.mask)

    def clip_v2_bwd(self, dy: Array, x: Array, out: Array) -> None:
        np.multiply(dy, np.greater(x, self.parameters["low"], out=self.mask), out=out)
        out *= np.less(x, self.parameters["high"], out=self.mask)

    def pow(self, x: Array, out: Array) -> None:
        np.power(x, self.parameters["exponent"], out=out)

    def pow_bwd(self, dy: Array, x: Array, out: Array) -> None:
        np.power(x, self.parameters["exponent"] - 1, out=out)
        out *= self.parameters["exponent"]
        out *= dy

    def hardsigmoid(self, x: Array, out: Array) -> None:
        self.linear(x, out)
        out.clip(0, 1, out=out)

    def hardsigmoid_bwd(self, dy: Array, x: Array, out: Array) -> None:
        np.multiply(dy, np.less(np.abs(x, out=out), 3, out=self.mask), out=out)
        out *= 1 / 6

    def hardswish(self, x: Array, out: Array) -> None:
        self.hardsigmoid(x, out)
        out *= x

    def hardswish_bwd(self, dy: Array, x: Array, out: Array) -> None:
        self.hardsigmoid(x, self.scratch)
        self.hardsigmoid_bwd(x, x, out)
        out += self.scratch
        out *= dy

    def softsign(self, x: Array, out: Array) -> None:
        np.divide(x, np.add(np.abs(x, out=out), 1, out=out), out=out)

    def log1p_bwd(self, dy: Array, x: Array, out: Array) -> None:
        np.divide(dy, np.add(x, 1, out=out), out=out)

    celu, celu_bwd, expm1_bwd = elu, elu_bwd, exp_bwd
    relu_bwd_use_dst = relu_bwd
    clip_v2 = clip
    clip_v2_bwd_use_dst = clip_v2_bwd

    @staticmethod
    def _times_logistic(factor: Array | float, x: Array, out: Array) -> None:
        np.exp(np.negative(x, out=out), out=out)
        out += 1
        np.divide(factor, out, out=out)

    @staticmethod
    def _gelu_cubic(x: Array, coefficient: float, out: Array) -> None:
        np.square(x, out=out)
        out *= 2 * _GELU_SCALE * coefficient
        out += 2 * _GELU_SCALE
        out *= x


_UFUNCS: dict[str, Callable[..., object]] = {
    "logistic": special.expit,
    "tanh": np.tanh,
    "square": np.square,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "exp": np.exp,
    "log": np.log,
    "expm1": np.expm1,
    "log1p": np.log1p,
    "round": np.rint,
    **{name: getattr(np, name, None) or getattr(special, name) for name in ELEMENTARY},
    "log_bwd": np.divide,
    "exp_bwd_use_dst": np.multiply,
}


def ways(case: Case) -> Iterator[Way]:
    if case.dtype == "bfloat16":
        return
    if ufunc := _UFUNCS.get(case.name):
        yield Way(ufunc.__name__, partial(ufunc, *case.operands, out=case.out))
    if chain := SLOPE_CHAINS.get(case.name):
        yield Way("chain", partial(chain, np, *case.operands, case.out))
    if formula := getattr(_Formulas(case), case.name, None):
        yield Way("formula", partial(formula, *case.operands, out=case.out))
