"""Everyday formulas as a NumPy user writes them, each with its data and its hand-made rivals.

actkern is given the NumPy function as it stands. XLA and PyTorch are given the same code, with
their own modules in place of `np` and `special`. numexpr and Numba need it written again; those
versions take the arrays to fill first, and take scalars in the arrays' type, so nothing widens.
"""

import math
import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numba
import numexpr
import numpy as np
from numpy.random import Generator
from scipy import special

SIZE = 10**6
EARTH_RADIUS = 6371.0  # km
PLANCK, LIGHT, BOLTZMANN = 6.62607015e-34, 299792458.0, 1.380649e-23
HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)

Function = Callable[..., Any]
loop = numba.njit(fastmath=True, error_model="numpy")


class Problem(NamedTuple):
    formula: Function
    draw: Callable[[Generator], Sequence[Any]]  # its arguments, with floats as float64
    with_numexpr: Function
    with_numba: Function
    argnums: tuple[int, ...] = ()  # the formula is a loss, and these gradients follow its value
    by_hand: Function | None = None  # NumPy's way, if the gradient or the updates need code
    updates: int = 0  # so many leading arguments are overwritten with the results


def evaluate(expression: str, out: Any = None, **operands: Any) -> Any:
    """`numexpr.evaluate`, but a literal takes the operands' type: numexpr makes it a double."""
    dtype = next(each.dtype for each in operands.values() if each.dtype.kind == "f")
    expression, literals = _named_literals(expression, dtype)
    return numexpr.evaluate(expression, operands | literals, out=out)


@cache
def _named_literals(expression: str, dtype: np.dtype) -> tuple[str, dict[str, Any]]:
    literals = {}

    def name(match: re.Match[str]) -> str:
        literals[key := f"literal{match.start()}"] = dtype.type(match[0])
        return key

    return re.sub(r"\b\d+\.\d+(e[-+]?\d+)?", name, expression), literals


def haversine(lat1, lon1, lat2, lon2):
    lat1, lon1, lat2, lon2 = np.deg2rad(lat1), np.deg2rad(lon1), np.deg2rad(lat2), np.deg2rad(lon2)
    a = (
        np.sin((lat2 - lat1) / 2) ** 2
        + np.cos(lat1) * np.cos(lat2) * np.sin((lon2 - lon1) / 2) ** 2
    )
    return 2 * EARTH_RADIUS * np.arcsin(np.sqrt(a))


def _places(random):
    return [random.uniform(-limit, limit, SIZE) for limit in (60, 80, 60, 80)]


def _haversine_numexpr(out, lat1, lon1, lat2, lon2):
    degree = math.pi / 180
    along, across = (f"sin(({x}2 - {x}1) * {degree / 2})**2" for x in ("lat", "lon"))
    a = f"{along} + cos(lat1 * {degree}) * cos(lat2 * {degree}) * {across}"
    places = {"lat1": lat1, "lon1": lon1, "lat2": lat2, "lon2": lon2}
    evaluate(f"{2 * EARTH_RADIUS} * arcsin(sqrt({a}))", out, **places)


@loop
def _haversine_loop(out, lat1, lon1, lat2, lon2):
    real = out.dtype.type
    degree, half_degree = real(math.pi / 180), real(math.pi / 360)
    for i in range(len(out)):
        along = math.sin((lat2[i] - lat1[i]) * half_degree)
        across = math.sin((lon2[i] - lon1[i]) * half_degree)
        a = (
            along * along
            + math.cos(lat1[i] * degree) * math.cos(lat2[i] * degree) * across * across
        )
        out[i] = real(2 * EARTH_RADIUS) * math.asin(math.sqrt(a))


def black_scholes(spot, strike, years, rate, volatility):
    spread = volatility * np.sqrt(years)
    d1 = (np.log(spot / strike) + (rate + 0.5 * volatility**2) * years) / spread
    discounted = strike * np.exp(-rate * years)
    call = spot * special.ndtr(d1) - discounted * special.ndtr(d1 - spread)
    return call, call - spot + discounted


def _options(random):
    return *random.uniform(50, 150, (2, SIZE)), random.uniform(0.25, 5, SIZE), 0.03, 0.3


def _black_scholes_numexpr(call, put, spot, strike, years, rate, volatility):
    """numexpr has no error function, so that is SciPy's."""
    terms = {"s": spot, "k": strike, "t": years, "r": rate, "v": volatility}
    evaluate("(log(s / k) + (r + 0.5 * v * v) * t) / (v * sqrt(t))", call, **terms)
    d2 = evaluate("d1 - v * sqrt(t)", d1=call, **terms)
    evaluate("k * exp(-r * t)", put, **terms)
    n1, n2 = special.ndtr(call, out=call), special.ndtr(d2, out=d2)
    evaluate("s * n1 - discounted * n2", call, s=spot, n1=n1, n2=n2, discounted=put)
    evaluate("call - s + discounted", put, call=call, s=spot, discounted=put)


@loop
def _black_scholes_loop(call, put, spot, strike, years, rate, volatility):
    half, root_half = call.dtype.type(0.5), call.dtype.type(math.sqrt(0.5))
    for i in range(len(call)):
        spread = volatility * math.sqrt(years[i])
        d1 = (math.log(spot[i] / strike[i]) + rate * years[i]) / spread + half * spread
        discounted = strike[i] * math.exp(-rate * years[i])
        n1 = half + half * math.erf(d1 * root_half)
        n2 = half + half * math.erf((d1 - spread) * root_half)
        call[i] = spot[i] * n1 - discounted * n2
        put[i] = call[i] - spot[i] + discounted


def logistic_loss(logits, labels):
    return np.mean(np.logaddexp(0, logits) - labels * logits)


def _predictions(random):
    return random.normal(0, 3, SIZE), random.integers(0, 2, SIZE).astype(float)


def _logistic_by_hand(logits, labels):
    """One exponential serves both, and NumPy's is vector code where its `logaddexp` is not."""
    e = np.exp(-abs(logits))
    loss = np.mean(np.maximum(logits, 0) + np.log1p(e) - labels * logits)
    return loss, (np.where(logits > 0, 1, e) / (1 + e) - labels) / len(logits)


def _logistic_numexpr(loss, slopes, logits, labels):
    terms = {"z": logits, "y": labels, "e": evaluate("exp(-abs(z))", slopes, z=logits)}
    loss[()] = evaluate("where(z > 0, z, 0) + log1p(e) - y * z", **terms).mean()
    evaluate(f"(where(z > 0, 1, e) / (1 + e) - y) * {1 / len(logits):.17e}", slopes, **terms)


@loop
def _logistic_loop(loss, slopes, logits, labels):
    real = slopes.dtype.type
    total, share = 0.0, real(1 / len(logits))
    for i in range(len(logits)):
        z = logits[i]
        e = math.exp(-abs(z))
        total += max(z, real(0)) + math.log1p(e) - labels[i] * z
        slopes[i] = ((real(1) if z > 0 else e) / (real(1) + e) - labels[i]) * share
    loss[()] = total / len(logits)


def mixture_loss(x, mean, log_sd, log_weight):
    z = (x[:, None] - mean) / np.exp(log_sd)
    return HALF_LOG_2PI - special.logsumexp(log_weight - log_sd - 0.5 * z**2, axis=1).mean()


def _mixture(random):
    mean, sd, weight = np.array([[-2, 0, 1, 3], [1, 0.7, 0.8, 1.2], [0.1, 0.2, 0.3, 0.4]])
    return random.normal(0, 2, SIZE // len(mean)), mean, np.log(sd), np.log(weight)


def _mixture_by_hand(x, mean, log_sd, log_weight):
    """A row for each component, which makes the inner loops long."""
    precision = np.exp(-log_sd)
    z = (x - mean[:, None]) * precision[:, None]
    score = (log_weight - log_sd)[:, None] - 0.5 * z**2
    top = np.amax(score, axis=0)
    density = np.exp(score - top)
    total = density.sum(axis=0)
    share = density / total
    pull, d_log_weight = share * z, -share.mean(axis=1)
    d_mean, d_log_sd = -pull.mean(axis=1) * precision, -(pull * z).mean(axis=1) - d_log_weight
    return HALF_LOG_2PI - (top + np.log(total)).mean(), d_mean, d_log_sd, d_log_weight


def _mixture_numexpr(loss, d_mean, d_log_sd, d_log_weight, x, mean, log_sd, log_weight):
    """The reductions are NumPy's, which are several times as fast as numexpr's."""
    precision = np.exp(-log_sd)
    z = evaluate("(x - m) * p", x=x, m=mean[:, None], p=precision[:, None])
    score = evaluate("c - 0.5 * z * z", c=(log_weight - log_sd)[:, None], z=z)
    top = score.max(axis=0)
    share = evaluate("exp(score - top)", score, score=score, top=top)
    total = share.sum(axis=0)
    loss[()] = HALF_LOG_2PI - evaluate("top + log(total)", top, top=top, total=total).mean()
    d_log_weight[:] = -evaluate("e / total", share, e=share, total=total).mean(axis=1)
    d_mean[:] = -evaluate("share * z", share, share=share, z=z).mean(axis=1) * precision
    d_log_sd[:] = -evaluate("pull * z", share, pull=share, z=z).mean(axis=1) - d_log_weight


@loop
def _mixture_loop(loss, d_mean, d_log_sd, d_log_weight, x, mean, log_sd, log_weight):
    real, components = x.dtype.type, range(len(mean))
    precision, height = np.exp(-log_sd), log_weight - log_sd
    z, score = np.empty_like(mean), np.empty_like(mean)
    likelihood, moments = 0.0, np.zeros((3, len(mean)))
    for point in x:
        top, total = real(-1e30), real(0)
        for k in components:
            z[k] = (point - mean[k]) * precision[k]
            score[k] = height[k] - real(0.5) * z[k] * z[k]
            top = max(top, score[k])
        for k in components:
            score[k] = math.exp(score[k] - top)
            total += score[k]
        likelihood += top + math.log(total)
        for k in components:
            share = score[k] / total
            moments[0, k] += share
            moments[1, k] += share * z[k]
            moments[2, k] += share * z[k] * z[k]
    loss[()] = HALF_LOG_2PI - likelihood / len(x)
    d_log_weight[:] = -moments[0] / len(x)
    d_mean[:] = -moments[1] * precision / len(x)
    d_log_sd[:] = (moments[0] - moments[2]) / len(x)


def planck(wavelength, temperature):
    exponent = PLANCK * LIGHT / (wavelength * BOLTZMANN * temperature)
    return 2 * PLANCK * LIGHT**2 / wavelength**5 / np.expm1(exponent)


def _spectra(random):
    return np.geomspace(3e-7, 1e-5, 1000), np.linspace(1000, 10000, SIZE // 1000)[:, None]


def _planck_numexpr(out, wavelength, temperature):
    height, rate = 2 * PLANCK * LIGHT**2 / wavelength**5, PLANCK * LIGHT / BOLTZMANN / wavelength
    evaluate("height / expm1(rate / t)", out, height=height, rate=rate, t=temperature)


@loop
def _planck_loop(out, wavelength, temperature):
    real = out.dtype.type
    height = real(2 * PLANCK * LIGHT**2) / wavelength**5
    rate = real(PLANCK * LIGHT / BOLTZMANN) / wavelength
    for i in range(len(temperature)):
        coldness = real(1) / temperature[i, 0]
        for j in range(len(wavelength)):
            out[i, j] = height[j] / math.expm1(rate[j] * coldness)


def hodgkin_huxley(v, m, h, n, current, dt):
    alpha_m, beta_m = -0.1 * (v + 40) / np.expm1(-(v + 40) / 10), 4 * np.exp(-(v + 65) / 18)
    alpha_h, beta_h = 0.07 * np.exp(-(v + 65) / 20), 1 / (1 + np.exp(-(v + 35) / 10))
    alpha_n, beta_n = -0.01 * (v + 55) / np.expm1(-(v + 55) / 10), 0.125 * np.exp(-(v + 65) / 80)
    ionic = 120 * m**3 * h * (v - 50) + 36 * n**4 * (v + 77) + 0.3 * (v + 54.387)
    return (
        v + dt * (current - ionic),
        m + dt * (alpha_m * (1 - m) - beta_m * m),
        h + dt * (alpha_h * (1 - h) - beta_h * h),
        n + dt * (alpha_n * (1 - n) - beta_n * n),
    )


def _neurons(random):
    voltage = (random.integers(-8000, 4000, SIZE) + 0.5) / 100  # never the 0 / 0 at -40 and -55
    return voltage, *random.uniform(0, 1, (3, SIZE)), random.uniform(0, 10, SIZE), 0.01


def _hodgkin_huxley_numexpr(new_v, new_m, new_h, new_n, v, m, h, n, current, dt):
    ionic = "120 * m**3 * h * (v - 50) + 36 * n**4 * (v + 77) + 0.3 * (v + 54.387)"
    evaluate(f"v + dt * (i - ({ionic}))", new_v, v=v, m=m, h=h, n=n, i=current, dt=dt)
    for out, gate, alpha, beta in (
        (new_m, m, "-0.1 * (v + 40) / expm1((v + 40) / -10)", "4 * exp((v + 65) / -18)"),
        (new_h, h, "0.07 * exp((v + 65) / -20)", "1 / (1 + exp((v + 35) / -10))"),
        (new_n, n, "-0.01 * (v + 55) / expm1((v + 55) / -10)", "0.125 * exp((v + 65) / -80)"),
    ):
        evaluate(f"x + dt * ({alpha} * (1 - x) - {beta} * x)", out, x=gate, v=v, dt=dt)


@loop
def _hodgkin_huxley_loop(new_v, new_m, new_h, new_n, vs, ms, hs, ns, current, dt):
    real = vs.dtype.type
    for i in range(len(vs)):
        v, m, h, n = vs[i], ms[i], hs[i], ns[i]
        rise, one = v + real(65), real(1)
        t_m, t_n = (v + real(40)) * real(-0.1), (v + real(55)) * real(-0.1)
        alpha_m, beta_m = t_m / math.expm1(t_m), real(4) * math.exp(rise / real(-18))
        alpha_h = real(0.07) * math.exp(rise / real(-20))
        beta_h = one / (one + math.exp(t_m + real(0.5)))
        alpha_n, beta_n = real(0.1) * t_n / math.expm1(t_n), math.exp(rise / real(-80)) / real(8)
        sodium = real(120) * m * m * m * h * (v - real(50))
        potassium = real(36) * (n * n) * (n * n) * (v + real(77))
        new_v[i] = v + dt * (current[i] - sodium - potassium - real(0.3) * (v + real(54.387)))
        new_m[i] = m + dt * (alpha_m * (one - m) - beta_m * m)
        new_h[i] = h + dt * (alpha_h * (one - h) - beta_h * h)
        new_n[i] = n + dt * (alpha_n * (one - n) - beta_n * n)


def adamw(p, m, v, grad, step, lr, beta1, beta2, eps, decay):
    m = beta1 * m + (1 - beta1) * grad
    v = beta2 * v + (1 - beta2) * grad**2
    m_hat, v_hat = m / (1 - beta1**step), v / (1 - beta2**step)
    return p - lr * (m_hat / (np.sqrt(v_hat) + eps) + decay * p), m, v


def _weights(random):
    p, m, grad = random.normal(0, 0.1, (3, SIZE))
    return p, m, random.uniform(1e-3, 1e-2, SIZE), grad, 100, 1e-3, 0.9, 0.999, 1e-8, 0.01


def _adamw_in_place(p, m, v, grad, step, lr, beta1, beta2, eps, decay):
    m *= beta1
    m += (1 - beta1) * grad
    v *= beta2
    v += (1 - beta2) * grad**2
    p *= 1 - lr * decay
    p -= lr / (1 - beta1**step) * m / (np.sqrt(v / (1 - beta2**step)) + eps)
    return p, m, v


def _adamw_numexpr(p, m, v, grad, step, lr, beta1, beta2, eps, decay):
    evaluate("b * m + c * g", m, m=m, g=grad, b=beta1, c=1 - beta1)
    evaluate("b * v + c * g * g", v, v=v, g=grad, b=beta2, c=1 - beta2)
    scalars = {"kept": 1 - lr * decay, "a": lr / (1 - beta1**step), "b": 1 / (1 - beta2**step)}
    evaluate("kept * p - a * m / (sqrt(b * v) + eps)", p, p=p, m=m, v=v, eps=eps, **scalars)


@loop
def _adamw_loop(p, m, v, grad, step, lr, beta1, beta2, eps, decay):
    one = p.dtype.type(1)
    kept, a, b = one - lr * decay, lr / (one - beta1**step), one / (one - beta2**step)
    for i in range(len(p)):
        g = grad[i]
        m[i] = first = beta1 * m[i] + (one - beta1) * g
        v[i] = second = beta2 * v[i] + (one - beta2) * g * g
        p[i] = kept * p[i] - a * first / (math.sqrt(b * second) + eps)


def snake(x, alpha):
    return x + np.sin(alpha * x) ** 2 / alpha


def _audio(random):
    """Batch, channel and time, with a frequency for each channel."""
    return random.normal(0, 2, (4, 250, SIZE // 1000)), random.uniform(0.5, 2, (250, 1))


def _snake_numexpr(out, x, alpha):
    evaluate("x + sin(alpha * x)**2 * inverse", out, x=x, alpha=alpha, inverse=1 / alpha)


@loop
def _snake_loop(out, x, alpha):
    for batch, channel in np.ndindex(x.shape[:2]):
        a = alpha[channel, 0]
        for t in range(x.shape[2]):
            sine = math.sin(a * x[batch, channel, t])
            out[batch, channel, t] = x[batch, channel, t] + sine * sine / a


def dropout(x, keep, rate):
    return x * keep / (1 - rate)


def _activations(random):
    return random.normal(0, 1, SIZE), random.random(SIZE) > 0.1, 0.1


def _dropout_numexpr(out, x, keep, rate):
    evaluate("x * keep * scale", out, x=x, keep=keep, scale=1 / (1 - rate))


@loop
def _dropout_loop(out, x, keep, rate):
    real = out.dtype.type
    scale = real(1 / (1 - rate))
    for i in range(len(x)):
        out[i] = x[i] * (scale if keep[i] else real(0))


def standardise(x):
    return (x - np.mean(x, axis=0)) / np.std(x, axis=0)


def _table(random):
    return [
        random.normal(random.uniform(-5, 5, 100), random.uniform(1, 3, 100), (SIZE // 100, 100))
    ]


def _standardise_numexpr(out, x):
    mean = x.mean(axis=0)
    variance = evaluate("(x - mean)**2", out, x=x, mean=mean).mean(axis=0)
    evaluate("(x - mean) * scale", out, x=x, mean=mean, scale=1 / np.sqrt(variance))


@loop
def _standardise_loop(out, x):
    """Both moments in one pass, about the first row, which keeps them from cancelling."""
    rows, columns = x.shape
    first, total, squares = x[0].copy(), np.zeros_like(x[0]), np.zeros_like(x[0])
    for i in range(rows):
        for j in range(columns):
            offset = x[i, j] - first[j]
            total[j] += offset
            squares[j] += offset * offset
    count = x.dtype.type(rows)
    mean, scale = first + total / count, count / np.sqrt(count * squares - total * total)
    for i in range(rows):
        for j in range(columns):
            out[i, j] = (x[i, j] - mean[j]) * scale[j]


PROBLEMS = {
    "haversine": Problem(haversine, _places, _haversine_numexpr, _haversine_loop),
    "Black-Scholes": Problem(black_scholes, _options, _black_scholes_numexpr, _black_scholes_loop),
    "logistic loss and gradient": Problem(
        logistic_loss, _predictions, _logistic_numexpr, _logistic_loop, (0,), _logistic_by_hand
    ),
    "mixture likelihood and gradient": Problem(
        mixture_loss, _mixture, _mixture_numexpr, _mixture_loop, (1, 2, 3), _mixture_by_hand
    ),
    "Planck's law on a grid": Problem(planck, _spectra, _planck_numexpr, _planck_loop),
    "Hodgkin-Huxley step": Problem(
        hodgkin_huxley, _neurons, _hodgkin_huxley_numexpr, _hodgkin_huxley_loop
    ),
    "AdamW in place": Problem(
        adamw, _weights, _adamw_numexpr, _adamw_loop, by_hand=_adamw_in_place, updates=3
    ),
    "snake": Problem(snake, _audio, _snake_numexpr, _snake_loop),
    "dropout": Problem(dropout, _activations, _dropout_numexpr, _dropout_loop),
    "standardised columns": Problem(standardise, _table, _standardise_numexpr, _standardise_loop),
}
