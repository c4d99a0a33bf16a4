"""layer_norm and rms_norm, with their gradients."""

from __future__ import annotations

from functools import partial
from typing import Any

from .. import dtypes
from ..annotations import Array, Axis, Operand, Target
from ..calls import checks, jobs, rows
from ..containers.rows.call import Form, Named, RowCall, Span
from ..kernels import norms as programs
from ..kernels.norms import Norm
from ..lanes.row import Program
from ..targets.job import Count, Input, Job, Output
from .row_op import row_op


def _form(sums: int, given: Named) -> Form:
    spans = {"x": Span.ALL, "dy": Span.ALL, "weight": Span.ROW, "bias": Span.ROW}
    return Form(spans, (Span.ALL, *[Span.ROW] * sums), _without)


def _without(call: RowCall, hidden: Any, out: Any) -> Any:
    given = {name: call.given[name] for name in call.op.rules.arguments} | {"where": ~hidden}
    masked = job(call.name, given, call.setting("axis"), call.setting("target"), out)
    return jobs.plan(masked, values := (*given.values(), out))(values)


@row_op(partial(_form, 0))
def layer_norm(
    x: Operand,
    weight: Operand | None = None,
    bias: Operand | None = None,
    *,
    axis: Axis = -1,
    eps: Operand = 1e-5,
    out: Array | None = None,
    target: Target = None,
) -> Job:
    """``(x - mean) / sqrt(variance + eps) * weight + bias``, along `axis`.

    >>> layer_norm(np.float32([70001, 70002, 70006]))
    array([-0.9258191 , -0.46290955,  1.3887286 ], dtype=float32)
    """
    return job(
        "layer_norm", {"x": x, "weight": weight, "bias": bias, "eps": eps}, axis, target, out
    )


@row_op(partial(_form, 2), "tuple[Array, Array, Array]")
def layer_norm_bwd(
    dy: Operand,
    x: Operand,
    weight: Operand | None = None,
    *,
    axis: Axis = -1,
    eps: Operand = 1e-5,
    target: Target = None,
) -> Job:
    """The gradients of `layer_norm` for x, the weight and the bias."""
    return job("layer_norm_bwd", {"dy": dy, "x": x, "weight": weight, "eps": eps}, axis, target)


@row_op(partial(_form, 0))
def rms_norm(
    x: Operand,
    weight: Operand | None = None,
    *,
    axis: Axis = -1,
    eps: Operand = 1e-6,
    out: Array | None = None,
    target: Target = None,
) -> Job:
    """``x / sqrt(mean(x**2) + eps) * weight``, along `axis`.

    >>> rms_norm(np.float32([3e24, -4e24])).round(4)
    array([ 0.8485, -1.1314], dtype=float32)
    """
    return job("rms_norm", {"x": x, "weight": weight, "eps": eps}, axis, target, out)


@row_op(partial(_form, 1), "tuple[Array, Array]")
def rms_norm_bwd(
    dy: Operand,
    x: Operand,
    weight: Operand | None = None,
    *,
    axis: Axis = -1,
    eps: Operand = 1e-6,
    target: Target = None,
) -> Job:
    """The gradients of `rms_norm` for x and the weight."""
    return job("rms_norm_bwd", {"dy": dy, "x": x, "weight": weight, "eps": eps}, axis, target)


def job(name: str, given: dict[str, Any], axis: Any, target: Target, out: Any = None) -> Job:
    """`given` has the call's values in their order. A `where` may be the last of them."""
    place = {key: i for i, key in enumerate(given)}
    operands: dict[str, Any] = {key: given[key] for key in ("dy", "x") if key in given}
    result = rows.float_type(name, operands)
    shape = checks.common_shape(name, operands)
    compute, row = dtypes.compute_type(result), rows.row_axes(name, axis, len(shape))
    rows.check_scalar(name, "eps", given["eps"])
    inputs: list[Any] = [Input(place["x"], result), Input(place["eps"], compute), Count(row)]
    inputs += [Input(place["dy"], result)] if "dy" in given else []
    norm = Norm(is_centred=name.startswith("layer"))
    for key in ("weight", "bias"):
        if given.get(key) is not None:
            norm = norm._replace(**{key: len(inputs)})  # type: ignore[arg-type]
            inputs.append(Input(place[key], compute, _along(name, key, given[key], shape, row)))
    norm = norm._replace(mask=rows.add_mask(name, inputs, len(given) - 1, given.get("where", True)))
    output, sums = rows.output(name, out, len(given), shape, result), ()
    program = Program(programs.normalise, norm=norm)
    if "dy" in given:
        program = Program(programs.normalise_bwd, norm=norm)
        sums = (Output(compute, row if shape else (), rounded_to=result),) * (1 + norm.is_centred)  # type: ignore[assignment]
    return Job(program, compute, tuple(inputs), (output,), target, sums=sums, row=row)


def _along(
    op: str, name: str, vector: Any, shape: tuple[int, ...], row: tuple[int, ...]
) -> tuple[int, ...]:
    """Its axes. A scalar serves for all."""
    checks.check_real(op, name, vector)
    own, wanted = checks.shape_of(vector), tuple(shape[axis] for axis in row if shape)
    if own and own != wanted:
        raise ValueError(f"{op}: {name} has shape {own}, but along the axis x has {wanted}")
    return row if own else ()
