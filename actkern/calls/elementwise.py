"""Plans an elementwise op on dense arrays."""

from collections.abc import Sequence
from math import copysign
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from .. import dtypes
from ..arrays.device_array import DeviceArray
from ..definition import Argument, Default, Definition, Forbid
from ..lanes import Lanes, rough
from ..lanes.row import Program, Row
from ..lanes.storage import saturated
from ..targets.job import Input, Job, Output, Plan, Values
from ..targets.walk import type_of
from . import checks, jobs
from .promotion import absent_bound, choose_types

CASTINGS = ("no", "equiv", "safe", "same_kind", "unsafe")


class Constant(NamedTuple):
    """An argument known when compiling, so work on it alone is never done."""

    value: float


def converted(x: Lanes, dtype: np.dtype) -> Lanes:
    return saturated(x, dtype) if dtype.kind in "iu" and x.dtype != dtype else x.astype(dtype)


def evaluate(
    row: Row, formula: Any, constants: Sequence[Constant | None], compute: np.dtype
) -> None:
    """The program: `formula` of its inputs, which fill the gaps among the `constants`."""

    def step() -> None:
        inputs = [converted(row.read(i), compute) for i in range(constants.count(None))]
        rest, builder = iter(inputs), inputs[0].builder
        lanes = [
            Lanes.constant(builder, *each, compute) if each else next(rest) for each in constants
        ]
        for position, y in enumerate(jobs.as_tuple(formula(*lanes))):
            result = row.outputs[position].dtype
            row.write(position, converted(y, result) if result.kind in "iu" else y)

    with rough.allowing(all(dtypes.is_16_bit_float(each.dtype) for each in row.outputs)):
        row.each(step)


def plan(op: Definition, values: Values, **keywords: Any) -> Plan:
    """The `values` are the op's arguments, `where` and `out`."""
    launch = jobs.plan(made := job(op, values, **keywords), values)
    if op.forbid and (parameter := guarded_input(op, made)):
        return _guarded(op.name, op.forbid, parameter, values[parameter.position], launch)
    return launch


def job(
    op: Definition, values: Values, dtype: Any = None, casting: Any = "same_kind", **keywords: Any
) -> Job:
    *given, _, out = values
    for argument, value in zip(op.arguments, given, strict=True):
        if value is not None or not argument.is_bound:
            checks.check_real(op.name, argument.name, value)
    kinds = [None if value is None else dtypes.kind_of(value) for value in given]
    result, compute = choose_types(op, kinds, dtype)
    if isinstance(out, Number | np.generic) and "alpha" in op.parameters:
        raise TypeError(f"{op.name}: out must be an array, not {out}; did you mean alpha={out}?")
    names = [argument.name for argument in op.arguments]
    fields = ufunc_fields(op.name, names, values, [result] * op.results, casting, **keywords)
    inputs, unread, constants = [], [], list[Constant | None]()
    for position, (argument, value) in enumerate(zip(op.arguments, given, strict=True)):
        if argument.is_operand:
            check_cast(op.name, argument.name, value, result, casting)
        source = Input(position, read_as(argument, value, result, compute))
        if argument.name == op.unread:
            constants.append(Constant(0))
            unread.append(source)
        else:
            constants.append(constant := _constant(argument, value, compute))
            inputs += [source] * (constant is None)
    constants += map(Constant, op.fixed.values())
    program = Program(evaluate, formula=op.formula, constants=tuple(constants), compute=compute)
    return Job(program, compute, (*inputs, *unread), **fields)


def ufunc_fields(
    op: str,
    names: Sequence[str],
    values: Values,
    results: Sequence[np.dtype],
    casting: Any = "same_kind",
    order: Any = "K",
    target: str | None = None,
) -> dict[str, Any]:
    """Checks a ufunc's keywords and shapes, and gives the fields of a job that follow from them."""
    *arguments, mask, out = values
    order = check_keywords(op, mask, casting, order)
    shape = checks.common_shape(op, {**dict(zip(names, arguments, strict=True)), "where": mask})
    given = checks.as_outputs(op, out, len(results))
    for array, dtype in zip(given, results, strict=False):
        checks.check_output(op, array, shape, dtype, casting)
        if array.shape != given[0].shape:
            raise ValueError(f"{op}: the outputs have shapes {given[0].shape} and {array.shape}")
    checks.check_apart(op, given)
    first = len(values) - 1
    outputs = tuple(Output(d, position=first + i if given else None) for i, d in enumerate(results))
    where = None if mask is True else Input(first - 1, jobs.BOOL)
    return {"outputs": outputs, "target": target, "mask": where, "order": order}


def check_keywords(op: str, mask: Any, casting: Any, order: Any) -> str:
    """Gives the order as one capital."""
    order = order.upper() if isinstance(order, str) else "K" if order is None else order
    checks.check_choice(op, "casting", casting, CASTINGS)
    checks.check_choice(op, "order", order, [*"KACF"])
    if not isinstance(mask, int) and type_of(mask) != jobs.BOOL:
        raise TypeError(f"{op}: where has type {type_of(mask)}; it takes bool")
    return order


def guarded_input(op: Definition, job: Job) -> Any:
    """The one that is the parameter with forbidden values, unless that is compiled in."""
    inputs: Any = job.inputs
    name = op.forbid and op.forbid.parameter
    return next((each for each in inputs if op.arguments[each.position].name == name), None)


def read_as(argument: Argument, value: Any, result: np.dtype, compute: np.dtype) -> np.dtype:
    if argument.is_operand or value is None or (argument.is_bound and dtypes.is_float(result)):
        return result
    is_saturated = compute.kind in "iu" and not jobs.is_huge(value)
    return dtypes.native(type_of(value)) if is_saturated else compute


def _constant(argument: Argument, value: Any, compute: np.dtype) -> Constant | None:
    """A parameter at its default gets machine code of its own, where the fingerprint tells."""
    if argument.is_operand:
        return None
    if value is None:
        return Constant(absent_bound(argument.role, compute))
    is_told = type(value) is Default or (type(value) in (int, float) and value in (0, 1))
    is_default = is_told and type(argument.default) is Default and value == argument.default
    return Constant(float(value)) if is_default and copysign(1, value) > 0 else None


def check_cast(op: str, name: str, value: Any, result: np.dtype, casting: str) -> None:
    if dtypes.is_weak(value) and dtypes.is_float(result):
        return
    if isinstance(value, int) and result.kind in "iu":
        if not np.iinfo(result).min <= value <= np.iinfo(result).max:
            raise OverflowError(f"{op}: {name} does not fit {result}; pass a float")
    elif not dtypes.can_cast(type_of(value), result, casting):
        raise TypeError(
            f"{op}: cannot cast {name} from {type_of(value)} to {result} with "
            f"casting={casting!r}; pass another dtype, or casting='unsafe'"
        )


def _find(row: Row, relation: Any) -> None:
    row.write(0, row.maximum(lambda: relation(row.read(0), 0).astype("u4")))


def _guarded(op: str, forbid: Forbid, parameter: Input, sample: Any, launch: Plan) -> Plan:
    """The plan, after a look at every value of a parameter, as it will have been rounded."""
    ndim, position = len(checks.shape_of(sample)), parameter.position
    found = Output(jobs.BOOL, tuple(range(-ndim, -1)))
    program = Program(_find, relation=forbid.relation)
    search = Job(program, parameter.dtype, (Input(0, parameter.dtype),), (found,), row=(-1,))
    is_one = ndim < 2 and type(sample) is not DeviceArray

    def guarded(values: Values) -> Any:
        rows = jobs.run(search, (values[position], None))
        if rows if is_one else np.asarray(rows).any():
            raise ValueError(f"{op}: {forbid.parameter} {forbid.reason}")
        return launch(values)

    return guarded
