"""Keeps a fused function in step with its formula, its settings and the values that it reads."""

import inspect
import sys
from collections.abc import Callable, Hashable, Sequence
from functools import reduce, update_wrapper
from types import FunctionType, MethodType
from typing import Any
from uuid import uuid4

import numpy as np

from ..annotations import Array
from ..calls import plans
from ..calls.entry import CALLABLES
from ..calls.jobs import is_huge
from ..containers.dynamo import under_dynamo
from ..definition import Argument, Role
from ..dispatch import Op, Rules
from ..targets.job import Plan, Values
from .formula import Version, signature_of, version_of
from .recorder import Questions, Recorder, is_setting
from .replay import Sample
from .substitutes import Substitutes
from .surroundings import Surroundings, cannot_change
from .symbols import Symbol
from .tape import Tape
from .tracing import Subject, trace

MOST_VERSIONS = 64


def fuse(formula: Callable[..., Any]) -> "Fused":
    """Compile a NumPy function into a few loops with no temporaries, for either target.

    The body may use NumPy's elementwise functions, actkern's, and reductions along one axis. It
    gives what it gave before, or an error that names the line.

    >>> @fuse
    ... def standardised(x):
    ...     return (x - x.mean(axis=-1, keepdims=True)) / x.std(axis=-1, keepdims=True)
    >>> standardised(np.array([1.0, 3.0]))
    array([-1.,  1.])
    """
    if isinstance(formula, Fused):
        return formula
    if not isinstance(formula, FunctionType):
        raise TypeError(f"fuse: it takes a Python function, not a {type(formula).__name__}")
    return Fused(formula)


class Fused:
    __name__: str
    __qualname__: str

    def __init__(self, formula: FunctionType) -> None:
        update_wrapper(self, formula, updated=())
        self.formula = formula
        self._numbers: dict[Tape, list[Any]] = {}  # as they were first read; None if one changed
        self._declared: Any = None
        self.token = uuid4().hex
        CALLABLES[self.token] = self
        self._look_around()

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Array:
        if not self.surroundings.are_unchanged():
            self._look_around()
        return self._entry(*arguments, **keywords)

    __call__._torchdynamo_inline = lambda self, /, *a, **k: under_dynamo(self.token, a, k)  # type: ignore[attr-defined]

    def as_op(self) -> Op:
        if not self.surroundings.are_unchanged():
            self._look_around()
        return self._entry

    def own_arguments(self) -> tuple[Argument, ...]:
        return arguments_of(self.formula)

    def body(self, recorder: Recorder, substitute: Substitutes, values: Sequence[Any]) -> Any:
        pairs = [*zip(arguments_of(self.formula), values, strict=True)]
        keywords = {each.name: value for each, value in pairs if each.is_keyword}
        return substitute(self.formula)(*values[: len(values) - len(keywords)], **keywords)

    def traced(self, values: Sequence[Any] | None, questions: Questions) -> tuple[Tape, list[Any]]:
        subject = Subject(self.__name__, self.formula.__code__, self.arguments, self.body)
        return trace(subject, values, questions, self.surroundings.reached)

    def version(self, tape: Tape, numbers: Sequence[Any]) -> tuple[Version, list[Any]]:
        """With the numbers to pass to it: those that have ever changed."""
        if len(self._numbers) >= MOST_VERSIONS:
            self._numbers.clear()
        first = self._numbers.setdefault(tape, [*numbers])
        first[:] = [a if _is_same(a, b) else None for a, b in zip(first, numbers, strict=True)]
        fixed = [b if is_huge(b) else a for a, b in zip(first, numbers, strict=True)]
        passed = [b for a, b in zip(fixed, numbers, strict=True) if a is None]
        return version_of(tape, fixed), passed

    def current(self) -> Version:
        """The op for the formula as it stands, whatever its arguments."""
        self.as_op()
        for each in self.arguments:
            if each.default is not inspect.Parameter.empty and _is_never_data(each.default):
                raise TypeError(f"{self.__name__}: only a call from Python can settle {each.name}")
        return version_of(*self.traced(None, Questions()))

    @property
    def ufunc(self) -> np.ufunc:
        """The `numpy.ufunc` from `@vectorize`: float32 and float64, every argument positional."""
        return self.current().ufunc

    @property
    def _numba_type_(self) -> Any:
        return self.current()._numba_type_

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        is_method = instance is not None and self.arguments[0].name == "self"
        return MethodType(self, instance) if is_method else self

    def __reduce__(self) -> Any:
        """A formula that has settings, or reads shapes, pickles as any function does."""
        try:
            return self.current().__reduce__()
        except TypeError:
            path, module = self.__qualname__.split("."), sys.modules.get(self.__module__)
            found: Any = reduce(lambda owner, name: getattr(owner, name, None), path, module)
            return self.__qualname__ if found is self else (fuse, (self.formula,))

    def __repr__(self) -> str:
        return f"<actkern fused op {self.__name__}>"

    def _look_around(self) -> None:
        formula = self.formula
        declared = formula.__code__, repr((formula.__defaults__, formula.__kwdefaults__))
        if declared != self._declared:
            self.arguments = self.own_arguments()
            self._entry = Entry(self)
            self.__signature__, self._declared = self._entry.__signature__, declared
        self.surroundings = Surroundings(formula, _opened)


class Entry(Op):
    """Binds a call's arguments. Its plans choose a version of the formula, and run that."""

    def __new__(cls, fused: Fused) -> Any:
        return super().__new__(cls, *cls._declaration(fused))

    def __init__(self, fused: Fused) -> None:
        super().__init__(*self._declaration(fused))
        self.fused = fused

    @staticmethod
    def _declaration(fused: Fused) -> Any:
        rules = Rules(tuple(each.name for each in fused.arguments), NotImplemented)
        return fused.__name__, None, signature_of(fused.arguments), rules

    def _plan(self, values: Values, *settings: Any) -> Plan:
        fused, count = self.fused, len(self.fused.arguments)
        if any(type(each) is Symbol for each in values):
            return lambda values: self._inlined(values, settings)
        questions = Questions({i for i in range(count) if is_setting(values[i])})
        runs: dict[Hashable, Plan] = {}
        latest: Any = None  # the surroundings in which they hold
        only: Any = None  # the run, if the formula asks nothing

        def choose(values: Values) -> Plan:
            nonlocal latest, only
            if latest is not fused.surroundings or len(runs) >= MOST_VERSIONS:
                runs.clear()
            if run := runs.get(_answers(questions, values[:count])):
                return run
            surroundings = fused.surroundings
            tape, numbers = fused.traced(values[:count], questions)
            op, passed = fused.version(tape, numbers)
            run = _run(op, tape, passed, values, settings)
            only = None
            if surroundings.sees_all and all(cannot_change(values[i]) for i in questions.values):
                runs[answers := _answers(questions, values[:count])] = run
                only = None if answers else run
            latest = surroundings
            return run

        return lambda values: ((latest is fused.surroundings and only) or choose(values))(values)

    def _inlined(self, values: Values, settings: plans.Settings) -> Any:
        """Within another formula."""
        fused, (arguments, out, options) = self.fused, self.spelled_out(values, settings)
        recorder = next(each.recorder for each in values if type(each) is Symbol)
        if out is not None or options.keys() - {"target"}:
            recorder.refuse(f"{self.__name__} takes only its own arguments here")
        return recorder.returned(fused.body(recorder, Substitutes(), arguments))


def arguments_of(formula: FunctionType) -> tuple[Argument, ...]:
    """Those after the first that have a default, or are keyword-only, are parameters."""
    name, arguments = formula.__name__, list[Argument]()
    for p in inspect.signature(formula, follow_wrapped=False).parameters.values():
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            raise TypeError(f"{name}: a fused formula cannot take {p}; name each operand")
        if p.name == "out":
            raise TypeError(f"{name}: the name out is taken by the op; rename that argument")
        is_keyword = p.kind is p.KEYWORD_ONLY
        is_parameter = arguments and (is_keyword or p.default is not p.empty)
        if np.ndim(p.default) and type(p.default) is not tuple:
            raise TypeError(f"{name}: the default of {p.name} must not be an array; pass it")
        role = Role.PARAMETER if is_parameter else Role.OPERAND
        arguments.append(Argument(p.name, role, p.default, is_keyword))
    if not arguments:
        raise TypeError(f"{name}: a fused formula needs at least one argument")
    return tuple(arguments)


def _run(op: Version, tape: Tape, passed: Sequence[Any], values: Values, settings: Any) -> Plan:
    """Calls a version, with None for each argument that it does not read."""
    count = len(tape.arguments)
    unread = [i for i in range(count) if i not in op.formula.read]
    if not (passed or unread):
        return op.planned(values, settings)
    run = op.runner(settings)

    def adapted(values: Values) -> Any:
        given = [*values[:count], *passed, *values[count:]]
        for i in unread:
            given[i] = None
        return run(tuple(given))

    return adapted


def _answers(questions: Questions, arguments: Values) -> tuple[Any, ...]:
    answers: list[Any] = [repr(arguments[i]) for i in questions.values]
    if questions.types:
        samples = (Sample.of(x) for i, x in enumerate(arguments) if i not in questions.values)
        answers += [(x.dtype, x.shape if questions.sizes else len(x.shape)) for x in samples]
    return tuple(answers)


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and repr(a) == repr(b))


def _is_never_data(value: Any) -> bool:
    return is_setting(value) and not isinstance(value, int)


def _opened(value: Any) -> Any:
    return value.formula if isinstance(value, Fused) else value
