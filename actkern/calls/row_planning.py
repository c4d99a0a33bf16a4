"""Plans a call of a row op from its definition. Every route to a kernel comes through here."""

from typing import Any, NamedTuple

import numpy as np

from .. import dtypes
from ..lanes import rough
from ..lanes.row import Program, Row
from ..targets.job import Axes, Input, Job, Output, Plan, Source, Values
from . import checks, rows
from .row_definition import Given, RowDefinition, Span
from .steps import Steps


class Variant(NamedTuple):
    """A row op with a choice of what it reads and writes. Its values are `operands` and `out`."""

    definition: RowDefinition
    operands: tuple[str, ...]
    results: tuple[str, ...]
    keeps_types: bool = False  # each gradient has the type of its operand

    @classmethod
    def public(cls, definition: RowDefinition) -> "Variant":
        return cls(definition, definition.operands, definition.results)

    def saving(self, has_room_for_elements: bool) -> "Variant":
        """Adds the statistics that the gradient can start from to the results."""
        saves = self.definition.saves
        if not has_room_for_elements:
            saves = tuple(n for n in saves if self.definition.role(n, {}).span is not Span.WHOLE)
        return self._replace(results=(*self.results, *saves))

    def backward(self, wanted: tuple[str, ...]) -> "Variant":
        """Gives the gradient for the `wanted` operands, from the results of this variant."""
        name, gradient = self.definition.name, self.definition.gradient
        if gradient is None:
            raise TypeError(f"{name} has no gradient")
        operands = [*gradient.operands, *self.results[1:]]
        for operand in wanted:
            if f"d{operand}" not in gradient.results and operand not in gradient.also_serves:
                raise TypeError(f"{name} has no gradient for {operand}")
            operands += gradient.also_serves.get(operand, ())
            if gradient.role(operand, {}).span is Span.ALONG_ROW:
                operands.append(operand)  # for its type
        results = tuple(f"d{operand}" for operand in wanted)
        return Variant(gradient, tuple(dict.fromkeys(operands)), results, keeps_types=True)

    def job(self, values: Values, steps: Any = None, **settings: Any) -> Job:
        """Gives the main job. Whatever must come before it is added to the `steps`."""
        return Rows(self, values, settings, steps).job()

    def launch(self, values: Values, steps: Any, **settings: Any) -> list[Any]:
        """Adds the whole call to the `steps`, and gives the slots of its results."""
        job = self.job(values, steps, **settings)
        slots = dict(zip((*job.names.outputs, *job.names.sums), steps.launch(job), strict=True))
        if values[-1] is not None and self.results[0] in job.names.sums:
            steps.copy(slots[self.results[0]], len(values) - 1, target=job.target)
            return [len(values) - 1]
        return [slots[name] for name in self.results]

    def plan(self, values: Values, **settings: Any) -> Plan:
        steps = Steps(values)
        slots = self.launch(values, steps, **settings)
        return steps.giving(tuple(slots) if len(slots) > 1 else slots[0])


def _roughly(row: Row, program: Program) -> None:
    with rough.allowing(True):
        program(row)


class Rows:
    """A call as its declaration sees it. That may change the `inputs`, and add to the `steps`."""

    def __init__(self, variant: Variant, values: Values, settings: Given, steps: Any) -> None:
        definition = variant.definition
        self.name, self.steps, self.target = definition.name, steps, settings.get("target")
        self.limits = self.is_light = self.keeps_exponentials = False  # as a job has them
        self._variant, self._out = variant, values[-1]
        self._given = definition.settings | dict(settings)
        self._given |= zip(variant.operands, values, strict=False)
        present = sorted(filter(self.has, variant.operands), key=definition.rank)
        self._roles = {name: definition.role(name, self._given) for name in present}
        deciding, spanning = {}, {}
        for name in filter(self._roles.get, variant.operands):
            role, value = self._roles[name], self._given[name]
            if name == "where":
                rows.check_mask(self.name, value)
            checks.check_real(self.name, name, value)
            if role.decides_type:
                deciding[name] = value
            if role.span is Span.WHOLE and role.broadcasts:
                spanning[name] = value
        self.dtype = rows.float_type(self.name, deciding, self._given["dtype"])
        self.compute = dtypes.compute_type(self.dtype)
        self.shape = checks.common_shape(self.name, spanning)
        self.axes = rows.row_axes(self.name, self._given["axis"], len(self.shape))
        self.inputs: dict[str, Source] = {name: self._input(name) for name in present}

    def has(self, name: str) -> bool:
        """Tells if the call has this operand. A default of None, or where=True, means none."""
        if name not in self._variant.operands:
            return False
        value, definition = self._given[name], self._variant.definition
        if name == "where":
            return value is not True
        return value is not None or name not in definition.optional

    def position(self, name: str) -> int:
        return self._variant.operands.index(name)

    def axes_of(self, span: Span) -> Axes:
        return span.axes(len(self.shape), self.axes, self._given.get("keepdims", False))

    def shape_of(self, span: Span) -> tuple[int, ...]:
        return rows.extents(self.shape, self.axes_of(span))

    def job(self) -> Job:
        definition = self._variant.definition
        own = (*definition.operands, *definition.settings)
        program = definition.describe(self, **{n: self._given[n] for n in own if n != "dtype"})
        for name in self._roles:
            self.check_shape(name)
        if dtypes.is_16_bit_float(self._type_of_result(self._variant.results[0])):
            program = Program(_roughly, program=program)
        outputs, sums = {}, {}
        for name in self._variant.results:
            span = definition.role(name, self._given).span
            dtype, axes = self._type_of_result(name), self.axes_of(span)
            if self._out is not None:
                shape = self.shape_of(span)
                checks.check_output(self.name, self._out, shape, dtype, may_be_wider=False)
            if span in (Span.ALONG_ROW, Span.SCALAR):
                sums[name] = Output(self.compute, axes, rounded_to=dtype)
            else:
                position = None if self._out is None else len(self._variant.operands)
                outputs[name] = Output(dtype, None if span is Span.WHOLE else axes, position)
        fields = {"target": self.target, "row": self.axes, "limits": self.limits}
        fields |= {"is_light": self.is_light, "keeps_exponentials": self.keeps_exponentials}
        return Job.named(program, self.compute, self.inputs, outputs, sums, **fields)

    def _input(self, name: str) -> Input:
        role, ndim = self._roles[name], len(checks.shape_of(self._given[name]))
        is_element = role.span is Span.WHOLE and role.decides_type
        dtype = role.dtype or (self.dtype if is_element else self.compute)
        if role.span is Span.WHOLE:
            return Input(self.position(name), dtype)
        axes = self.axes_of(role.span)
        return Input(self.position(name), dtype, axes[len(axes) - ndim :])

    def check_shape(self, name: str) -> None:
        role, own = self._roles[name], checks.shape_of(self._given[name])
        wanted = self.shape_of(role.span)
        if not own or own == wanted or (role.broadcasts and checks.broadcasts_to(own, wanted)):
            return
        if role.span is Span.SCALAR and name != "dy":
            rows.check_scalar(self.name, name, self._given[name])
        main = next(iter(self._roles))
        model = "the forward result has shape" if name == "dy" else f"along the axis {main} has"
        raise ValueError(f"{self.name}: {name} has shape {own}, but {model} {wanted}")

    def _type_of_result(self, name: str) -> np.dtype:
        definition, operand = self._variant.definition, name.removeprefix("d")
        if name in definition.saves:
            return self.compute
        models = [operand] if self._variant.keeps_types else []
        if definition.role(name, self._given).span is Span.ALONG_ROW:
            # The public gradient is not given the bias, which mostly has the weight's type.
            models = [operand, *(n for n, r in self._roles.items() if r.span is Span.ALONG_ROW)]
        for model in models:
            dtype = getattr(self._given.get(model), "dtype", None)
            if dtype is not None and dtypes.is_float(dtypes.native(dtype)):
                return dtypes.native(dtype)
        return self.dtype
