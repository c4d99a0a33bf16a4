"""Keeps a fused function in step with its formula, its settings and the values that it reads."""

import inspect
import sys
from collections.abc import Callable, Sequence, Set
from contextlib import suppress
from functools import partial, reduce, update_wrapper
from types import CodeType, FunctionType, MethodType
from typing import Any, overload
from uuid import uuid4

import numpy as np

from ..annotations import Array
from ..arrays.kinds import is_scalar
from ..calls.entry import CALLABLES
from ..containers.dynamo import bound_under_dynamo, under_dynamo
from ..declarations import OUT, UFUNC_KEYWORDS
from ..definition import Argument
from ..dispatch import Op
from . import bytecode, signatures, trees
from .arguments import is_setting
from .attributes import Attributes, are_plain, attributes_named
from .choosing import Chooser, Entry
from .formula import Version, version_of
from .playback import function_of
from .recorder import Questions, Recorder, Subject
from .stored import to_data
from .surroundings import Surroundings, cannot_change
from .tracing import Recording, StandInsFailed, is_tree, trace

MOST_LOOKS = 3
OP_KEYWORDS = {parameter.name for parameter in (OUT, *UFUNC_KEYWORDS)}


@overload
def fuse(formula: Callable[..., Any], *, strict: bool = False) -> "Fused": ...
@overload
def fuse(*, strict: bool = False) -> Callable[[Callable[..., Any]], "Fused"]: ...
def fuse(formula: Any = None, *, strict: bool = False) -> Any:
    """Compiles a NumPy or PyTorch function into a few loops with no temporaries, for either target.

    It gives what it gave before. What cannot be fused runs in the arrays' own library, between the
    kernels, or if it is `strict` is an error that names the line.

    >>> @fuse
    ... def standardised(x):
    ...     return (x - x.mean(axis=-1, keepdims=True)) / x.std(axis=-1, keepdims=True)
    >>> standardised(np.array([1.0, 3.0]))
    array([-1.,  1.])
    """
    if formula is None:
        return partial(fuse, strict=strict)
    if isinstance(formula, Fused | Variadic):
        return formula if formula.is_strict == strict else fuse(formula.function, strict=strict)
    if isinstance(formula, Version):  # from a pickle
        return Fused(function_of(formula.formula.tape, formula.formula.numbers), strict)
    if not callable(formula):
        raise TypeError(f"fuse: it takes a function, not a {type(formula).__name__}")
    return Fused(formula, strict) if signatures.is_explicit(formula) else Variadic(formula, strict)


class Variadic:
    """A callable whose arguments only a call can show. It has a formula for each form of call."""

    def __init__(self, function: Callable[..., Any], is_strict: bool) -> None:
        update_wrapper(self, function, updated=())
        self.function, self.is_strict = function, is_strict
        self._others = {
            name for name in OP_KEYWORDS if not signatures.takes_keyword(function, name)
        }
        self.derived: dict[Any, Any] = {}  # its gradients
        self._formulas: dict[tuple[Any, ...], Fused] = {}

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self.for_call(arguments, keywords)(*arguments, **keywords)

    def for_call(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> "Fused":
        form = len(arguments), *keywords
        if form not in self._formulas:
            names = [name for name in keywords if name not in self._others]
            own = signatures.arguments_for(len(arguments), names)
            formula = signatures.forwarding(self.function, own)
            self._formulas[form] = Fused(formula, self.is_strict, self.function)
        return self._formulas[form]

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        return _by_name(self)


class Fused:
    __name__: str
    __qualname__: str
    has_function = True  # `formula` gives its results, which it does not for a gradient
    follows_numpy = False  # then no other library's rules apply, as none do to an op
    setting_names: Set[str] = frozenset()  # of arguments that are always compiled in

    def __init__(
        self, formula: FunctionType, is_strict: bool = False, function: Any = None
    ) -> None:
        """The `function` is the one that the user gave, if `formula` only calls it."""
        update_wrapper(self, formula, updated=())
        self.formula, self.is_strict, self.function = formula, is_strict, function or formula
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
        if self._attributes:
            arguments = self._with_attributes(arguments, keywords)
        return self._entry(*arguments, **keywords)

    __call__._torchdynamo_inline = lambda self, /, *a, **k: under_dynamo(self.token, a, k)  # type: ignore[attr-defined]

    def as_op(self) -> Op:
        if not self.surroundings.are_unchanged():
            self._look_around()
        return self._entry

    def for_call(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> "Fused":
        return self

    def call_with(self, values: Sequence[Any], **options: Any) -> Any:
        """Makes a call with a value for each argument, and an op's keywords."""
        return self.as_op().apply(tuple(values), options.pop("out", None), options)

    def own_arguments(self) -> tuple[Argument, ...]:
        return signatures.arguments_of(self.formula)

    def differentiable(self) -> list[int]:
        """Lists the positions of the arguments that `argnums` counts."""
        return [*range(len(self.arguments))]

    def body(self, recorder: Recorder, values: Sequence[Any]) -> Any:
        """Runs the formula on stand-ins."""
        return self._call_body(recorder.substitute.copy_of(self.formula), values)

    def undecorated(self, values: Sequence[Any]) -> Any:
        return self._call_body(self.formula, values)

    def is_setting(self, value: Any) -> bool:
        """Does the body get it as it is? A list is an array, unless the body might add to it."""
        return is_setting(value) or (type(value) is list and self.surroundings.grows_lists)

    def is_for_numpy(self, value: Any) -> bool:
        """Tells if the undecorated function takes this argument as a kernel would."""
        if type(value) is list and not is_tree(value):
            return self.surroundings.grows_lists
        leaves = trees.leaves(value)
        return all(type(x) is np.ndarray or is_scalar(x) or self.is_setting(x) for x in leaves)

    def is_pure(self, values: Sequence[Any], opens_trees: bool = False) -> bool:
        """Does its record hold for as long as the surroundings and the settings are the same?"""

        def is_steady(value: Any) -> bool:
            if opens_trees and trees.items_of(value) is not None:
                is_array = not self.is_setting(value) and all(map(is_scalar, trees.leaves(value)))
                return is_array or is_tree(value)
            return not self.is_setting(value) or cannot_change(value)

        unread = bytecode.unread(self.formula.__code__)
        read = (x for own, x in zip(self.arguments, values, strict=False) if own.name not in unread)
        return self.surroundings.sees_all and all(map(is_steady, read))

    def is_repeatable(self, values: Sequence[Any]) -> bool:
        """Can the body run once more, with no effect? It may read what can change."""
        settings = [x for x in values if self.is_setting(x) and not cannot_change(x)]
        if self.surroundings.sees_all and not (settings or self.surroundings.has_watched_items):
            return True
        may_act = self.surroundings.may_act or self._calls_unseen_code or self._stores_values
        return not (may_act or any(map(callable, settings)))

    def is_better_undecorated(self, values: Sequence[Any]) -> bool:
        """It is on NumPy's arrays if it stores its values, for which the heap must be searched."""
        return self.has_function and self._stores_values and all(map(self.is_for_numpy, values))

    def traced(
        self,
        values: Sequence[Any] | None,
        questions: Questions,
        plan: Any = None,
        is_one_tape: bool = True,
    ) -> Recording:
        """Runs the body once. It can be more than one tape only with a `plan` for its segments."""
        subject = Subject(
            self.__name__,
            self.formula.__code__,
            self._plain_arguments,
            self.body,
            self.surroundings,
            self.is_pure(values or (), opens_trees=not is_one_tape),
            plan,
            is_one_tape,
            self.is_strict,
        )
        try:
            recording = trace(subject, values, questions)
        finally:
            self._calls_unseen_code |= not questions.entered <= self.surroundings.known
            questions.entered.clear()
        if self.surroundings.have_items_changed():
            recording.script.give_up("it changes a list or a dict")
        self._stores_values |= recording.has_stored_values
        return recording

    def recording(
        self, arguments: Sequence[Any], keywords: dict[str, Any]
    ) -> tuple[Recording, Sequence[Any]]:
        """Records one call, and gives the value of each argument too."""
        entry = self.as_op()
        arguments = self._with_attributes(arguments, keywords)
        bound = entry.__signature__.bind(*arguments, **keywords)
        bound.apply_defaults()
        given = tuple(bound.arguments[own.name] for own in self.arguments)
        values, settings = entry.gathered(given, None, {"target": keywords.get("target")})
        try:
            return Chooser(self, values, settings).recording(values), given
        except StandInsFailed as failure:
            raise failure.__cause__ or failure from None

    def current(self) -> Version:
        """Gives the op for the formula as it stands, whatever its arguments."""
        self.as_op()
        if self.surroundings.writes:
            raise TypeError(f"{self.__name__}: only a call from Python can make its assignments")
        for own in self.arguments:
            if own.default is not inspect.Parameter.empty and _is_never_data(own.default):
                raise TypeError(f"{self.__name__}: only a call from Python can settle {own.name}")
        recording = self.traced(None, Questions())
        assert recording.tape is not None
        return version_of(recording.tape, recording.numbers)

    @property
    def ufunc(self) -> np.ufunc:
        """The `numpy.ufunc` from `@vectorize`: float32 and float64, every argument positional."""
        return self.current().ufunc

    @property
    def _numba_type_(self) -> Any:
        return self.current()._numba_type_

    @property
    def __code__(self) -> CodeType:
        """`torch.export` asks a module's `forward` for this."""
        return self.formula.__code__

    @property
    def takes_self(self) -> bool:
        return bool(self.arguments) and self.arguments[0].name == "self"

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        is_method = instance is not None and self.takes_self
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
        return _by_name(self)

    def __repr__(self) -> str:
        return f"<actkern fused op {self.__name__}>"

    def _call_body(self, function: Callable[..., Any], values: Sequence[Any]) -> Any:
        by_position = len(values) - len(self._keywords)
        keywords = dict(zip(self._keywords, values[by_position:], strict=True))
        return function(*values[:by_position], **keywords)

    def _with_attributes(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """Replaces `self` by its attributes, unless another argument could change those."""
        if not (self._attributes and arguments) or "dtype" in keywords:
            return arguments
        instance, *others = arguments
        if not are_plain((*others, *keywords.values())):
            return arguments
        return self._attributes.in_place_of(instance), *others

    def _attributes_read(self) -> Attributes | None:
        """Gives None unless it is a method that can be replayed but for what it reads of `self`."""
        is_known = self.surroundings.sees_all and not self.surroundings.writes
        if not (self.takes_self and self.has_function and is_known) or self.is_strict:
            return None
        names = bytecode.attributes_read(self.formula.__code__, "self")
        return attributes_named(*names) if names and "_make" not in names else None

    def _look_around(self) -> None:
        formula = self.formula
        keyword_defaults = (formula.__kwdefaults__ or {}).values()
        declared = [formula.__code__, formula.__defaults__, *keyword_defaults]
        if [*map(id, declared)] != [*map(id, self._declared)]:
            self._declared, self.arguments = declared, self.own_arguments()
            self._plain_arguments = tuple(map(_without_object, self.arguments))
            self._keywords = [own.name for own in self.arguments if own.is_keyword]
            self._entry = Entry(self)
        # Where a dict or a list keeps changing, recording each call is cheaper than looking again.
        self.surroundings = Surroundings(formula, _opened, watches_items=self.epoch < MOST_LOOKS)
        self._attributes = self._attributes_read()
        self.epoch += 1


class MadeOfFormula:
    """A callable that runs no code of the user's but that of its `forward`, as a gradient does."""

    forward: Fused | Variadic


def _by_name(fused: Any) -> Any:
    """Pickles it as any function is, or else as the function that it was made of."""
    name = getattr(fused, "__qualname__", "")
    module = sys.modules.get(fused.__module__)
    found = reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module)
    if found is fused:
        return name
    return partial(fuse, strict=True) if fused.is_strict else fuse, (fused.function,)


def _without_object(argument: Argument) -> Argument:
    """A tape outlives its formula, so it keeps a default only if that is a number."""
    if argument.default is inspect.Parameter.empty or is_scalar(argument.default):
        return argument
    return argument._replace(default=None)


def _is_never_data(value: Any) -> bool:
    return value is None or not is_scalar(value)


def _opened(value: Any) -> Any:
    if isinstance(value, MadeOfFormula):
        value = value.forward
    if isinstance(value, Variadic):
        return value.function
    return value.formula if isinstance(value, Fused) else value
