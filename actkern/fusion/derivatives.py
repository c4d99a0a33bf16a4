"""The gradient of a formula, which is another formula."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from inspect import Parameter
from types import FunctionType
from typing import Any

from ..annotations import Array
from ..calls import checks
from ..calls.jobs import as_tuple
from ..definition import Argument, Role
from ..dispatch import Op
from .formula import Version
from .fused import Fused, fuse
from .playback import with_arguments
from .recorder import Recorder
from .surroundings import KEPT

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
        return f._with_seeds(len(seeds)), (*seeds, *arguments[1:])
    if isinstance(f, ValueAndGradient):
        return f._with_seeds(0), arguments
    return _as_fused(f).for_call(arguments, keywords), arguments


class Kept(list[Fused]):
    """Holds a plain function's fused form on the function itself, so that both go together."""

    def __reduce__(self) -> Any:
        return list, ()


def _as_fused(f: Callable[..., Any]) -> Fused:
    if type(f) is not FunctionType:
        return _call_of(f) if isinstance(f, Op) else fuse(f)
    kept = vars(f).get(KEPT)
    if not kept or kept[0].formula is not f:  # `functools.wraps` copies the attribute
        kept = vars(f)[KEPT] = Kept([fuse(f)])
    return kept[0]


def _checked(argnums: Any) -> Argnums:
    if isinstance(argnums, tuple | list):
        return tuple(checks.as_integer("argnums", "each", number) for number in argnums)
    return checks.as_integer("argnums", "it", argnums)


def _derived(fused: Fused, argnums: Argnums, kind: Any) -> Any:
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
        recorder.is_one_tape = True
        for i in dict.fromkeys(self._wanted):
            given[i] = recorder.record("variable", given[i], mark=recorder.count)
        y = super().body(recorder, given)
        results = y if type(y) is tuple else (y,)
        if not seeds:
            if type(y) is tuple:
                recorder.refuse("the result must be a scalar, not a tuple; use act.bwd")
            y, seeds = recorder.record("scalar", y), [1]
        if len(seeds) != len(results):
            recorder.refuse(f"dy must be a tuple with one array for each of {len(results)} results")
        used = [i for i, seed in enumerate(seeds) if seed is not None]
        variables = [given[i] for i in self._wanted]
        operands = *(results[i] for i in used), *(seeds[i] for i in used), *variables
        slopes = tuple(
            recorder.record("gradient", *operands, results=len(used), index=i)
            for i in range(len(variables))
        )
        if self._is_one:
            return slopes[0]
        return slopes if self._seeds else (y, *slopes)


class Derived:
    def __init__(self, forward: Fused, argnums: Argnums) -> None:
        self._forward, self._argnums, self.__name__ = forward, argnums, forward.__name__
        self._by_seeds: dict[int, Gradient] = {}  # Dynamo would look through a `cache`
        self._with_seeds(1 if type(self) is Backward else 0)

    def _with_seeds(self, seeds: int) -> Gradient:
        if seeds not in self._by_seeds:
            self._by_seeds[seeds] = Gradient(self._forward, self._argnums, seeds)
        return self._by_seeds[seeds]

    def __reduce__(self) -> Any:
        make = bwd if type(self) is Backward else value_and_grad
        f = self._forward.op if isinstance(self._forward, CallOf) else self._forward
        return make, (f, self._argnums)


class Backward(Derived):
    def __call__(self, dy: Any, /, *arguments: Any, **keywords: Any) -> Array:
        seeds = dy if type(dy) is tuple else (dy,)
        return self._with_seeds(len(seeds))(*seeds, *arguments, **keywords)


class ValueAndGradient(Derived):
    def __call__(self, /, *arguments: Any, **keywords: Any) -> tuple[Array, Array]:
        value, *slopes = self._with_seeds(0)(*arguments, **keywords)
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
