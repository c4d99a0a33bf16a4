"""An op for a formula as it stood at one moment."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from inspect import Parameter, Signature
from typing import Any

import numpy as np

from ..arrays.kinds import is_container, is_scalar
from ..calls import checks, elementwise
from ..calls.jobs import as_tuple
from ..calls.promotion import named_type
from ..containers import protocols
from ..containers.bound import Arguments, Options
from ..containers.lazy import is_dask
from ..declarations import with_ufunc_keywords
from ..definition import Argument, Definition, Role
from ..dispatch import Op, Rules
from ..sparse import elementwise as sparse
from ..targets.job import Job, Plan, Values
from . import blocks, planning, replay
from .elementwise import cast
from .graph import Node
from .pullbacks import through_graph
from .replay import Sample
from .tape import Tape


def signature_of(arguments: Sequence[Argument]) -> Signature:
    kinds = {False: Parameter.POSITIONAL_OR_KEYWORD, True: Parameter.KEYWORD_ONLY}
    return with_ufunc_keywords(
        [Parameter(own.name, kinds[own.is_keyword], default=own.default) for own in arguments]
    )


def version_of(tape: Tape, numbers: Sequence[Any]) -> "Version":
    """Gives the op for a tape. A number that is None is passed with each call, last."""
    # By their text, since 0.0 and -0.0, or 1 and True, compare equal.
    values = (*numbers, *[argument.default for argument in tape.arguments])
    text = repr([(type(value), value) for value in values])
    return _shared(Formula(tape, tuple(numbers), text))


@lru_cache(maxsize=256)
def _shared(formula: "Formula") -> "Version":
    tape, arguments = formula.tape, formula.arguments
    definition = Definition(tape.name, "", None, arguments, results=len(tape.results))
    rules = Rules(
        tuple(argument.name for argument in arguments),
        formula.plan,
        formula.on_containers,
        formula.on_sparse,
        takes_sparse=formula.is_elementwise and not tape.gives_tuple,
        results=len(tape.results),
        definition=definition,
        passes=partial(through_graph, graph=formula.graph),
        job=formula.job,
        inlines=formula.inline,
    )
    version = Version(tape.name, None, signature_of(arguments), rules)
    version.formula = formula
    return version


class Version(Op):
    """A formula as an op. Like any op, it follows NumPy's rules on every kind of array."""

    formula: "Formula"

    def __reduce__(self) -> Any:
        from .stored import from_data, to_data  # here, since it makes versions

        return from_data, (to_data(self),)


@dataclass(frozen=True)
class Formula:
    tape: Tape
    numbers: tuple[Any, ...] = field(compare=False)
    text: str

    @cached_property
    def arguments(self) -> tuple[Argument, ...]:
        passed = (i for i, number in enumerate(self.numbers) if number is None)
        extra = (Argument(f"number{i}_", Role.PARAMETER, is_keyword=True) for i in passed)
        return (*self.tape.arguments, *extra)

    @cached_property
    def is_elementwise(self) -> bool:
        return all(map(replay.is_elementwise, self.tape.operations))

    @cached_property
    def read(self) -> set[int]:
        """The positions of the arguments that it needs, the passed numbers among them."""
        return self.tape.read() | {*range(len(self.tape.arguments), len(self.arguments))}

    @cached_property
    def _variables(self) -> list[int | None]:
        """These are the slots of the values that it takes gradients for."""
        marks = (op for op in self.tape.operations if op.function == "variable")
        return [mark.operands[0] for mark in marks]

    def replayed(self, samples: Sequence[Sample], dtype: np.dtype | None = None) -> replay.Replay:
        count = len(self.tape.arguments)
        passed = (replay.given(i, samples[i]) for i in range(count, len(samples)))
        numbers = [next(passed) if number is None else number for number in self.numbers]
        return replay.whole(self.tape, numbers, samples[:count], dtype)

    def graph(self, samples: Sequence[Sample], dtype: Any = None) -> list[Node]:
        """Gives the node of each result."""
        dtype = None if dtype is None else named_type(self.tape.name, dtype)
        results = [*map(self.replayed(samples, dtype).value, self.tape.results)]
        return results if dtype is None else [cast(y, dtype) for y in results]

    def samples(self, values: Sequence[Any]) -> list[Sample]:
        """Checks the arguments, and gives a sample of each."""
        for i, argument in enumerate(self.arguments):
            if values[i] is not None or i in self.read:
                checks.check_real(self.tape.name, argument.name, values[i])
        return [Sample.of(0 if x is None else x) for x in values[: len(self.arguments)]]

    def plan(self, values: Values, **keywords: Any) -> Plan:
        if len(values) == len(self.arguments) + 1:  # an argument has the name `where`
            inner = self.plan((*values[:-1], True, values[-1]), **keywords)
            return lambda values: inner((*values[:-1], True, values[-1]))
        results, fields = self._checked(values, **keywords)
        return planning.plan(results, values, self.tape.gives_tuple, **fields)

    def job(self, values: Values, **keywords: Any) -> Job:
        """Gives the one job that `.ufunc` and a user's compiled code run."""
        name, count = self.tape.name, len(self.arguments)
        if not self.is_elementwise:
            raise TypeError(f"{name}: only an elementwise formula can be a ufunc, or be in @njit")
        values = (*values[:count], True, values[-1])
        results = self._checked(values, **keywords)[0]
        job = planning.one_job(results, values[:count])
        return job if values[-1] is None else planning.into(job, [len(values) - 1])

    def inline(self, recorder: Any, arguments: Arguments) -> Any:
        """Records its operations again, on another tape."""
        tape, count = self.tape, len(self.tape.arguments)
        passed = iter(arguments[count:])
        numbers = [next(passed) if number is None else number for number in self.numbers]

        def body(slots: list[Any]) -> Any:
            def value(slot: int | None) -> Any:
                return None if slot is None else slots[slot] if slot >= 0 else numbers[~slot]

            for operation in tape.operations:
                options = dict(operation.options)
                if "mark" in options:
                    options["mark"] = recorder.count
                slots.append(
                    recorder.record(operation.function, *map(value, operation.operands), **options)
                )
            results = tuple(map(value, tape.results))
            return results if tape.gives_tuple else results[0]

        return recorder.returned(body([*arguments[:count]]))

    def on_containers(self, op: Op, arguments: Arguments, out: Any, options: Options) -> Any:
        name, tape = self.tape.name, self.tape
        if self.is_elementwise and not tape.gives_tuple:
            return protocols.delegate_each(op, 1, arguments, out, options)
        if any(array is not None for array in as_tuple(out)):
            raise TypeError(f"{name}: out is possible only with plain arrays and tensors")
        if self.is_elementwise:
            return tuple(self._one(slot, arguments, options) for slot in tape.results)
        if self._is_pointwise_gradient(arguments):
            return protocols.delegate_each(op, len(tape.results), arguments, None, options)
        foreign = [x for x in arguments if is_container(x) and not is_dask(x)]
        if any(map(protocols.overrides, foreign)) or any(map(np.ma.isMaskedArray, foreign)):
            raise TypeError(
                f"{name}: a formula with reductions or new axes takes NumPy arrays, tensors, "
                f"device arrays and Dask arrays, not a {type(foreign[0]).__name__}"
            )
        if not any(map(is_dask, arguments)):
            return NotImplemented
        if "where" in options:
            raise TypeError(f"{name}: only an elementwise formula takes where=")
        given = [x if is_scalar(x) or is_dask(x) else np.asarray(x) for x in arguments]
        recipe = blocks.Recipe(op, tuple(self.samples(given)), options.get("dtype"))
        results = blocks.apply(recipe, given, options.get("target"))
        return tuple(results) if tape.gives_tuple else results[0]

    def on_sparse(self, op: Op, arguments: Arguments, out: Any, options: Options) -> Any:
        is_gradient = self.arguments[0].role is Role.UPSTREAM and self._is_gradient
        if not (self.is_elementwise or is_gradient):
            raise TypeError(f"{op.__name__}: only an elementwise formula takes sparse arrays")
        if is_gradient and {*self._variables} != {1}:
            raise TypeError(f"{op.__name__}: a sparse gradient is for the first argument alone")
        return sparse.apply(op, arguments, out, options, self._influences)

    def _influences(
        self, arguments: Arguments, options: Options, own: Collection[int], others: Collection[int]
    ) -> Iterator[np.ndarray]:
        """Yields what comes of the `own` arguments alone, where it meets the `others`."""
        tape, count = self.tape, len(self.tape.arguments)
        passed = [~i for i, number in enumerate(self.numbers) if number is None]
        slots = [*range(count), *passed]
        ours, theirs = ({slots[i] for i in group} for group in (own, others))

        def values(wanted: Iterable[Any], operations: int) -> Iterator[np.ndarray]:
            for slot in ours.intersection(wanted) - theirs:
                part = tape._replace(operations=tape.operations[:operations], results=(slot,))
                yield version_of(part, self.numbers).apply(arguments, None, options)

        for number, operation in enumerate(tape.operations):
            if theirs.intersection(operation.operands):
                yield from values(operation.operands, number)
            changed: Any = operation.operands[:1] if operation.function == "update" else ()
            for group in (ours, theirs):
                if group.intersection(operation.operands):
                    group.update([count + number, *changed])
        yield from values(tape.results, len(tape.operations))

    def _checked(
        self,
        values: Values,
        dtype: Any = None,
        casting: Any = "same_kind",
        order: Any = "K",
        target: str | None = None,
    ) -> tuple[list[Node], dict[str, Any]]:
        name, (*given, mask, out) = self.tape.name, values
        samples, names = self.samples(given), [argument.name for argument in self.arguments]
        if self.is_elementwise and not self.tape.gives_tuple:
            checks.common_shape(name, {**dict(zip(names, given, strict=True)), "where": mask})
        elif mask is not True and not self.is_elementwise:
            raise TypeError(f"{name}: only an elementwise formula takes where=")
        results = self.graph(samples, dtype)
        for argument, value in zip(self.arguments, given, strict=True):
            if dtype is not None and argument.is_operand and value is not None:
                elementwise.check_cast(name, argument.name, value, results[0].dtype, casting)
        order = elementwise.check_keywords(name, mask, casting, order)
        outputs = checks.as_outputs(name, out, len(results))
        for array, y in zip(outputs, results, strict=False):
            shape = checks.common_shape(name, {"the result": y, "where": mask})
            checks.check_output(name, array, shape, y.dtype, casting, self.is_elementwise)
        checks.check_apart(name, outputs)
        return results, {"order": order, "target": target}

    def _one(self, slot: int, arguments: Arguments, options: Options) -> Any:
        """Computes a result from just the arguments that it comes of."""
        tape = self.tape._replace(results=(slot,), gives_tuple=False)
        count = len(self.tape.arguments)
        used = {*tape.used([slot])}
        operations = (
            s if count + i in used else replay.NOTHING for i, s in enumerate(tape.operations)
        )
        given = [x if i in used or i >= count else None for i, x in enumerate(arguments)]
        op = version_of(tape._replace(operations=tuple(operations)), self.numbers)
        return op.apply(tuple(given), None, options)

    @property
    def _is_gradient(self) -> bool:
        """Is it the gradient of an elementwise formula?"""
        operations = self.tape.operations
        return all(
            replay.is_elementwise(operation) or operation.function == "gradient"
            for operation in operations
        )

    def _is_pointwise_gradient(self, arguments: Arguments) -> bool:
        """Is there nothing to sum, since no variable was broadcast?"""
        variables = self._variables
        if not self._is_gradient or not all(0 <= (i or 0) < len(arguments) for i in variables):
            return False
        shapes = {np.shape(x) for x in arguments if not is_scalar(x)}
        return len(shapes) == 1 and not any(is_scalar(arguments[i or 0]) for i in variables)
