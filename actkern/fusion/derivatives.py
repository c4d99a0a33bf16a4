"""The gradient of a formula, which is another formula."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from inspect import Parameter
from types import FunctionType
from typing import Any

from .. import dtypes
from ..annotations import Array
from ..calls import checks
from ..calls.jobs import as_tuple
from ..definition import Argument, Role
from ..dispatch import Op
from . import trees
from .backward import BackwardPass
from .formula import Version
from .fused import Fused, MadeOfFormula, Variadic, fuse
from .history import History
from .playback import with_arguments
from .recorder import Recorder
from .replay import Sample
from .surroundings import KEPT
from .symbols import Symbol
from .values import Value, is_data

Argnums = int | tuple[int, ...]


def bwd(f: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Array]:
    """Gives ``backward(dy, *args)``: `dy` times the slope of `f` along the arguments in `argnums`.

    `dy` is a tuple if `f` returns one, with None for a result that is not used. Each gradient is
    summed to the shape of its argument.

    >>> bwd(lambda x, scale: scale * x**2, argnums=(0, 1))(1.0, np.array([1.0, 3.0]), 0.5)
    (array([1., 3.]), np.float64(10.0))
    """
    return _derived(_as_fused(f), _checked(argnums), Backward)


def value_and_grad(f: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Array]:
    """Gives a function that returns the scalar `f` and its gradient, for those in `argnums`.

    >>> value_and_grad(lambda x: (x**2).sum())(np.array([1.0, 3.0]))
    (np.float64(10.0), array([2., 6.]))
    """
    return _derived(_as_fused(f), _checked(argnums), ValueAndGradient)


def call_of(
    f: Callable[..., Any], arguments: Sequence[Any], keywords: dict[str, Any]
) -> tuple[Fused, Sequence[Any]]:
    """Gives the formula that would serve a call of `f`, with that formula's arguments."""
    if isinstance(f, Backward):
        seeds = as_tuple(arguments[0])
        return f._formula(len(seeds), arguments[1:], keywords), (*seeds, *arguments[1:])
    if isinstance(f, ValueAndGradient):
        return f._formula(0, arguments, keywords), arguments
    return _as_fused(f).for_call(arguments, keywords), arguments


class Kept(list[Fused | Variadic]):
    """Holds a plain function's fused form on the function itself, so that both go together."""

    def __reduce__(self) -> Any:
        return list, ()


def _as_fused(f: Callable[..., Any]) -> Fused | Variadic:
    if type(f) is not FunctionType:
        return _call_of(f) if isinstance(f, Op) else fuse(f)
    kept = vars(f).get(KEPT)
    if not kept or kept[0].function is not f:  # `functools.wraps` copies the attribute
        kept = vars(f)[KEPT] = Kept([fuse(f)])
    return kept[0]


def _checked(argnums: Any) -> Argnums:
    if isinstance(argnums, tuple | list):
        return tuple(checks.as_integer("argnums", "each", number) for number in argnums)
    return checks.as_integer("argnums", "it", argnums)


def _derived(fused: Fused | Variadic, argnums: Argnums, kind: Any) -> Any:
    if (kind, argnums) not in fused.derived:
        fused.derived[kind, argnums] = kind(fused, argnums)
    return fused.derived[kind, argnums]


class Gradient(Fused):
    """It takes so many `seeds`, then the formula's arguments. With none, it gives the value too."""

    has_function = False

    def __init__(self, forward: Fused, argnums: Argnums, seeds: int) -> None:
        self._forward, self._seeds = forward, seeds
        counted, wanted = forward.differentiable(), as_tuple(argnums)
        if not wanted or not all(-len(counted) <= number < len(counted) for number in wanted):
            name = forward.__name__
            raise ValueError(f"argnums={argnums}, but {name} has {len(counted)} arguments")
        self._wanted = [counted[number] for number in wanted]
        self.follows_numpy, self.setting_names = forward.follows_numpy, forward.setting_names
        self._is_one = type(argnums) is not tuple and seeds > 0
        super().__init__(forward.formula, forward.is_strict)

    def own_arguments(self) -> tuple[Argument, ...]:
        own = self._forward.own_arguments()
        stem = "dy_" if any(argument.name.startswith("dy") for argument in own) else "dy"
        names = [stem] if self._seeds == 1 else [f"{stem}{i}" for i in range(self._seeds)]
        return (*(Argument(name, Role.UPSTREAM) for name in names), *own)

    def body(self, recorder: Recorder, values: Sequence[Any]) -> Any:
        seeds, given = values[: self._seeds], [*values[self._seeds :]]
        history = History(recorder.refuse)
        variables = {
            i: _variables(recorder, history, given[i]) for i in dict.fromkeys(self._wanted)
        }
        for i, tree in variables.items():
            given[i] = _stand_ins(recorder, tree)
        recorder.workspace.histories.append(history)
        try:
            results, dys = self._results(recorder, super().body(recorder, given), seeds)
        finally:
            recorder.workspace.histories.pop()
        history.close()
        backward = BackwardPass(recorder, history)
        value = backward.run(results, dys, gives_value=not seeds)
        gradients = {i: backward.gradients(tree) for i, tree in variables.items()}
        slopes = tuple([_stand_ins(recorder, gradients[i]) for i in self._wanted])
        if value is not None:
            return Symbol(recorder, value), *slopes
        return slopes[0] if self._is_one else slopes

    def _results(
        self, recorder: Recorder, y: Any, seeds: Sequence[Any]
    ) -> tuple[list[Value], list[Value]]:
        """Gives the results that are used, and the dy of each."""
        results = y if type(y) is tuple else (y,)
        if not seeds and type(y) is tuple:
            recorder.refuse("the result must be a scalar, not a tuple; use act.bwd")
        if len(seeds or [1]) != len(results):
            recorder.refuse(f"dy must be a tuple with one array for each of {len(results)} results")
        pairs = [pair for pair in zip(results, seeds or [1], strict=True) if pair[1] is not None]
        recorder.realise([x for pair in pairs for x in pair if type(x) is Symbol and x.mask_])
        recorder.workspace.finish_writes()  # while stand-ins show that the results are in use
        return [recorder.value(y) for y, _ in pairs], [recorder.value(dy) for _, dy in pairs]


def _variables(recorder: Recorder, history: History, argument: Any) -> Any:
    """Gives a variable for an argument, or a tree with one for each array or number within it."""

    def variable(given: Any) -> Value:
        if type(given) is Symbol and given.mask_ is not None:
            recorder.realise([given])
        source = recorder.value(given)
        is_real = not (recorder.is_one_tape or source.is_pending)
        if is_real and _is_of_floats(source.real) and not recorder.workspace.moves(source):
            value = Value(source.real, source.slot)  # the same memory, told from its other uses
        else:
            value = recorder.derived("variable", source, mark=recorder.count)
        history.note_variable(value, source)
        return value

    if type(argument) is Symbol or trees.items_of(argument) is None:
        return variable(argument)
    return trees.mapped(lambda x: variable(x) if type(x) is Symbol or is_data(x) else x, argument)


def _is_of_floats(real: Any) -> bool:
    return type(real) not in (list, tuple, range) and dtypes.is_float(Sample.of(real).dtype)


def _stand_ins(recorder: Recorder, tree: Any) -> Any:
    return trees.mapped(lambda x: Symbol(recorder, x) if type(x) is Value else x, tree)


class Derived(MadeOfFormula):
    def __init__(self, forward: Fused | Variadic, argnums: Argnums) -> None:
        self.forward, self._argnums = forward, argnums
        self.__name__ = getattr(forward, "__name__", type(forward.function).__name__)
        self._formulas: dict[Any, Gradient] = {}  # Dynamo would look through a `cache`
        if isinstance(forward, Fused):
            self._formula(1 if type(self) is Backward else 0, (), {})

    def _formula(self, seeds: int, arguments: Sequence[Any], keywords: dict[str, Any]) -> Gradient:
        """Gives the one for so many seeds, and a call of this form."""
        key = (seeds, len(arguments), *keywords) if type(self.forward) is Variadic else seeds
        if key not in self._formulas:
            forward = self.forward.for_call(arguments, keywords)
            self._formulas[key] = Gradient(forward, self._argnums, seeds)
        return self._formulas[key]

    def __reduce__(self) -> Any:
        make = bwd if type(self) is Backward else value_and_grad
        f = self.forward.op if isinstance(self.forward, CallOf) else self.forward
        return make, (f, self._argnums)


class Backward(Derived):
    def __call__(self, dy: Any, /, *arguments: Any, **keywords: Any) -> Array:
        seeds = dy if type(dy) is tuple else (dy,)
        return self._formula(len(seeds), arguments, keywords)(*seeds, *arguments, **keywords)


class ValueAndGradient(Derived):
    def __call__(self, /, *arguments: Any, **keywords: Any) -> tuple[Array, Array]:
        value, *slopes = self._formula(0, arguments, keywords)(*arguments, **keywords)
        return value, tuple(slopes) if type(self._argnums) is tuple else slopes[0]


class CallOf(Fused):
    """A formula that only calls an op, and takes that op's operands and settings."""

    follows_numpy = True

    def __init__(self, op: Op) -> None:
        declared, operands = op.__signature__.parameters, op.rules.arguments
        if op.rules.definition is None:
            names = [name for name in declared if name not in ("out", "target")]
        else:  # its other keywords are about the result, so they are the gradient's
            names = [name for name in declared if name in (*operands, "approximate")]
        # An activation's parameters may come by position, in the order that `argnums` counts.
        by_position = operands if op.rules.definition and not isinstance(op, Version) else ()
        arguments = []
        for name in names:
            is_keyword = declared[name].kind is Parameter.KEYWORD_ONLY and name not in by_position
            # False means "none", and unlike a string it needs no look in each call.
            default = False if name == "approximate" else declared[name].default
            arguments.append(Argument(name, Role.OPERAND, default, is_keyword))
        passed = ", ".join(f"{name}={name}" for name in names)
        formula = with_arguments(arguments, f"return op_({passed})", op_=op)
        formula.__name__ = op.__name__
        self.op, self.setting_names = op, {*names} - {*operands, "where"}
        super().__init__(formula)

    def differentiable(self) -> list[int]:
        names = [argument.name for argument in self.arguments]
        return [names.index(name) for name in self.op.rules.arguments]


_call_of = lru_cache(maxsize=256)(CallOf)
