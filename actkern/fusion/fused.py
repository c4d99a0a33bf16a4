"""Keeps a fused function in step with its formula, its settings and the values that it reads."""

import inspect
import sys
from collections.abc import Callable, Sequence, Set
from contextlib import suppress
from functools import partial, reduce, update_wrapper
from types import FunctionType, MethodType
from typing import Any
from uuid import uuid4

import numpy as np

from ..annotations import Array
from ..arrays.kinds import is_scalar
from ..calls.entry import CALLABLES
from ..containers.dynamo import bound_under_dynamo, under_dynamo
from ..definition import Argument, Role
from ..dispatch import Op
from .choosing import Chooser, Entry
from .formula import Version, version_of
from .playback import function_of
from .recorder import Questions, Recorder, is_setting
from .stored import to_data
from .surroundings import Surroundings, cannot_change
from .tape import Tape
from .tracing import Subject, trace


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
    if isinstance(formula, Version):  # from a pickle
        return Fused(function_of(formula.formula.tape, formula.formula.numbers))
    if not isinstance(formula, FunctionType):
        raise TypeError(f"fuse: it takes a Python function, not a {type(formula).__name__}")
    return Fused(formula)


class Fused:
    __name__: str
    __qualname__: str
    has_function = True  # `formula` gives its results, which it does not for a gradient
    follows_numpy = False  # then no other library's rules apply, as none do to an op
    setting_names: Set[str] = frozenset()  # of arguments that are always compiled in

    def __init__(self, formula: FunctionType) -> None:
        update_wrapper(self, formula, updated=())
        self.formula = formula
        self.epoch = 0  # it counts the changes to the surroundings
        self.derived: dict[Any, Any] = {}  # its gradients, so that asking again plans nothing
        self._declared: Sequence[Any] = ()
        self._calls_unseen_code = False
        self._stores_values = False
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

    def differentiable(self) -> list[int]:
        """Lists the positions of the arguments that `argnums` counts."""
        return [*range(len(self.arguments))]

    def body(self, recorder: Recorder, values: Sequence[Any]) -> Any:
        """Runs the formula on stand-ins."""
        if self.surroundings.need_substitutes:
            return self._call_body(recorder.substitute(self.formula), values)
        return self._call_body(self.formula, values)

    def undecorated(self, values: Sequence[Any]) -> Any:
        return self._call_body(self.formula, values)

    def is_setting(self, value: Any) -> bool:
        """Does the body get it as it is? A list is an array, unless the body might add to it."""
        return is_setting(value) or (type(value) is list and self.surroundings.grows_lists)

    def is_pure(self, values: Sequence[Any]) -> bool:
        """Does its tape hold for as long as the surroundings and the settings are the same?"""
        return self.surroundings.sees_all and all(
            map(cannot_change, filter(self.is_setting, values))
        )

    def is_repeatable(self, values: Sequence[Any]) -> bool:
        """Can the body run once more, with no effect? It may read what can change."""
        settings = [x for x in values if self.is_setting(x) and not cannot_change(x)]
        if self.surroundings.sees_all and not settings:
            return True
        may_act = self.surroundings.may_act or self._calls_unseen_code or self._stores_values
        return not (may_act or any(map(callable, settings)))

    def is_better_undecorated(self, values: Sequence[Any]) -> bool:
        """It is on NumPy's arrays, if it writes to an `out` of its own or stores its values."""
        has_out = self._own_out is not None and isinstance(values[self._own_out], np.ndarray)
        if not (self.has_function and (has_out or self._stores_values)):
            return False
        return all(isinstance(x, np.ndarray) or is_scalar(x) or self.is_setting(x) for x in values)

    def traced(self, values: Sequence[Any] | None, questions: Questions) -> tuple[Tape, list[Any]]:
        """Runs the body once, and gives its tape with the numbers that it read."""
        subject = Subject(
            self.__name__,
            self.formula.__code__,
            self._plain_arguments,
            self.body,
            self.is_pure(values or ()),
            self.surroundings.reached,
            None if values is None else partial(self._compute_stored, values),
        )
        try:
            return trace(subject, values, questions)
        finally:
            self._calls_unseen_code |= not questions.entered <= self.surroundings.known
            questions.entered.clear()

    def current(self) -> Version:
        """Gives the op for the formula as it stands, whatever its arguments."""
        self.as_op()
        if self.surroundings.writes:
            raise TypeError(f"{self.__name__}: only a call from Python can make its assignments")
        for own in self.arguments:
            if own.default is not inspect.Parameter.empty and _is_never_data(own.default):
                raise TypeError(f"{self.__name__}: only a call from Python can settle {own.name}")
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

    __get__._torchdynamo_inline = bound_under_dynamo  # type: ignore[attr-defined]

    def __reduce__(self) -> Any:
        """A formula that has settings or effects, or reads shapes, pickles as any function does."""
        self.as_op()
        if self.is_repeatable(()):
            with suppress(TypeError):
                to_data(version := self.current())  # it raises now what pickle would raise later
                if not self._calls_unseen_code:
                    return fuse, (version,)
        path, module = self.__qualname__.split("."), sys.modules.get(self.__module__)
        found: Any = reduce(lambda owner, name: getattr(owner, name, None), path, module)
        return self.__qualname__ if found is self else (fuse, (self.formula,))

    def __repr__(self) -> str:
        return f"<actkern fused op {self.__name__}>"

    def _call_body(self, function: Callable[..., Any], values: Sequence[Any]) -> Any:
        by_position = len(values) - len(self._keywords)
        keywords = dict(zip(self._keywords, values[by_position:], strict=True))
        return function(*values[:by_position], **keywords)

    def _compute_stored(self, values: Sequence[Any], tape: Tape, numbers: list[Any]) -> Any:
        """Computes the values that the body has stored, which are this tape's results."""
        self._stores_values = True
        call, settings = self._entry.gathered(tuple(values), None, {})
        chooser = Chooser(self, call, settings)
        return chooser.planned(tape, numbers, call)(call)

    def _look_around(self) -> None:
        formula = self.formula
        keyword_defaults = (formula.__kwdefaults__ or {}).values()
        declared = [formula.__code__, formula.__defaults__, *keyword_defaults]
        if [*map(id, declared)] != [*map(id, self._declared)]:
            self._declared, self.arguments = declared, self.own_arguments()
            self._plain_arguments = tuple(map(_without_object, self.arguments))
            self._keywords = [own.name for own in self.arguments if own.is_keyword]
            names = [own.name for own in self.arguments]
            self._own_out = names.index("out") if "out" in names else None
            self._entry = Entry(self)
        self.surroundings = Surroundings(formula, _opened)
        self.epoch += 1


def arguments_of(formula: FunctionType) -> tuple[Argument, ...]:
    name, arguments = formula.__name__, list[Argument]()
    for p in inspect.signature(formula, follow_wrapped=False).parameters.values():
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            raise TypeError(f"{name}: a fused formula cannot take {p}; name each operand")
        arguments.append(Argument(p.name, Role.OPERAND, p.default, p.kind is p.KEYWORD_ONLY))
    if not arguments:
        raise TypeError(f"{name}: a fused formula needs at least one argument")
    return tuple(arguments)


def _without_object(argument: Argument) -> Argument:
    """A tape outlives its formula, so it keeps a default only if that is a number."""
    if argument.default is inspect.Parameter.empty or is_scalar(argument.default):
        return argument
    return argument._replace(default=None)


def _is_never_data(value: Any) -> bool:
    return value is None or not is_scalar(value)


def _opened(value: Any) -> Any:
    return value.formula if isinstance(value, Fused) else value
