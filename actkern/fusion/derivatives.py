"""The gradient of a formula, which is another formula."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from inspect import Parameter, Signature
from types import FunctionType
from typing import Any

from ..annotations import Array
from ..calls import checks
from ..calls.entry import binder
from ..calls.plans import Settings
from ..containers.bound import Arguments, Options
from ..definition import Argument, Role
from ..dispatch import Op
from ..jit.numbers import define
from ..targets.job import Values
from .choosing import MOST_VERSIONS
from .formula import Version
from .fused import Fused, fuse
from .recorder import Recorder
from .surroundings import KEPT

Argnums = int | tuple[int, ...]
KEYWORDS = ("out", "where", "dtype", "casting", "order", "target")  # of every formula


def bwd(f: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Array]:
    """Gives ``backward(dy, *args)``: `dy` times the slope of `f` along the arguments in `argnums`.

    `dy` is a tuple if `f` returns one, with None for a result that is not used. Each gradient is
    summed to the shape of its argument.

    >>> bwd(lambda x, scale: scale * x**2, argnums=(0, 1))(1.0, np.array([1.0, 3.0]), 0.5)
    (array([1., 3.]), np.float64(10.0))
    """
    if isinstance(f, Op):
        return _of_op(f, _checked(argnums), Backward)
    return _derived(_as_fused(f), _checked(argnums), Backward)


def value_and_grad(f: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Array]:
    """Gives a function that returns the scalar `f` and its gradient, for those in `argnums`.

    >>> value_and_grad(lambda x: (x**2).sum())(np.array([1.0, 3.0]))
    (np.float64(10.0), array([2., 6.]))
    """
    if isinstance(f, Op):
        return _of_op(f, _checked(argnums), ValueAndGradient)
    return _derived(_as_fused(f), _checked(argnums), ValueAndGradient)


class Kept(list[Fused]):
    """Holds a plain function's fused form on the function itself, so that both go together."""

    def __reduce__(self) -> Any:
        return list, ()


def _as_fused(f: Callable[..., Any]) -> Fused:
    if not isinstance(f, FunctionType):
        return fuse(f)
    kept = vars(f).get(KEPT)
    if not kept or kept[0].formula is not f:  # `functools.wraps` copies the attribute
        kept = vars(f)[KEPT] = Kept([fuse(f)])
    return kept[0]


def _checked(argnums: Any) -> Argnums:
    if isinstance(argnums, tuple | list):
        return tuple(checks.as_integer("argnums", "each", number) for number in argnums)
    return checks.as_integer("argnums", "it", argnums)


def _positions(argnums: Argnums, name: str, count: int) -> tuple[int, ...]:
    wanted = argnums if isinstance(argnums, tuple) else (argnums,)
    if not wanted or not all(-count <= number < count for number in wanted):
        raise ValueError(f"argnums={argnums}, but {name} has {count} arguments")
    return tuple(number % count for number in wanted)


def _derived(fused: Fused, argnums: Argnums, kind: Any) -> Any:
    if (kind, argnums) not in fused.derived:
        fused.derived[kind, argnums] = kind(fused, argnums)
    return fused.derived[kind, argnums]


class Gradient(Fused):
    """It takes so many `seeds`, then the formula's arguments. With none, it gives the value too."""

    has_function = False

    def __init__(self, forward: Fused, argnums: Argnums, seeds: int) -> None:
        self._forward, self._seeds = forward, seeds
        self._wanted = _positions(argnums, forward.__name__, len(forward.arguments))
        self._is_one = type(argnums) is not tuple and seeds > 0
        super().__init__(forward.formula, forward.follows_numpy)

    def own_arguments(self) -> tuple[Argument, ...]:
        own = self._forward.own_arguments()
        stem = "dy_" if any(argument.name.startswith("dy") for argument in own) else "dy"
        names = [stem] if self._seeds == 1 else [f"{stem}{i}" for i in range(self._seeds)]
        return (*(Argument(name, Role.UPSTREAM) for name in names), *own)

    def body(self, recorder: Recorder, values: Sequence[Any]) -> Any:
        seeds, given = values[: self._seeds], [*values[self._seeds :]]
        for i in dict.fromkeys(self._wanted):
            given[i] = recorder.record("variable", given[i], mark=len(recorder.operations))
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
        self._with_seeds = cache(lambda seeds: Gradient(forward, argnums, seeds))
        self._with_seeds(int(type(self) is Backward))

    def __reduce__(self) -> Any:
        make = bwd if type(self) is Backward else value_and_grad
        return make, (self._forward, self._argnums)


class Backward(Derived):
    def __call__(self, dy: Any, /, *arguments: Any, **keywords: Any) -> Array:
        seeds = dy if type(dy) is tuple else (dy,)
        return self._with_seeds(len(seeds))(*seeds, *arguments, **keywords)


class ValueAndGradient(Derived):
    def __call__(self, /, *arguments: Any, **keywords: Any) -> tuple[Array, Array]:
        value, *slopes = self._with_seeds(0)(*arguments, **keywords)
        return value, tuple(slopes) if type(self._argnums) is tuple else slopes[0]


class OfOp:
    """The gradient of an op, which takes that op's own signature, settings included."""

    def __init__(self, op: Op, argnums: Argnums, kind: type[Derived]) -> None:
        self._op, self._kind, self.__name__ = op, kind, op.__name__
        wanted = _positions(argnums, op.__name__, len(op.rules.arguments))
        self._argnums = wanted if type(argnums) is tuple else wanted[0]
        self._seeds = 1 if kind is Backward else 0
        self._bind = binder(op, _signature_of_gradient(op))
        self._gradients: dict[str, Callable[..., Any]] = {}  # by the text of the settings

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        op, seeds = self._op, arguments[: self._seeds]
        out = keywords.pop("out", None)
        values, settings = self._bind(*arguments[self._seeds :], **keywords)
        gradient = self._gradients.get(repr(settings)) or self._gradient(values, settings)
        *given, by_position = values
        if len(given) == len(op.rules.arguments):  # it has no mask
            given.append(True)
        out = by_position if out is None else out
        if op.rules.definition is None:
            return gradient(*seeds, *given, out=out)
        # An activation's mask, like its dtype, is about the result and so is the gradient's.
        return gradient(*seeds, *given[:-1], True, out=out, where=given[-1])

    def __reduce__(self) -> Any:
        return bwd if self._kind is Backward else value_and_grad, (self._op, self._argnums)

    def _gradient(self, values: Values, settings: Settings) -> Callable[..., Any]:
        op, own = self._op, dict(self._op.spelled_out(values, settings)[2])
        own.pop("where", None)
        names = ("target",) if op.rules.definition is None else KEYWORDS
        keywords = {name: own.pop(name) for name in names if name in own}
        if len(self._gradients) >= MOST_VERSIONS:
            self._gradients.clear()
        derived: Any = self._kind(_call_of(op, own), self._argnums)
        gradient = partial(derived, **keywords)
        self._gradients[repr(settings)] = gradient
        return gradient


@lru_cache(maxsize=256)
def _of_op(op: Op, argnums: Argnums, kind: type[Derived]) -> OfOp:
    return OfOp(op, argnums, kind)


def _signature_of_gradient(op: Op) -> Signature:
    """An activation's parameters may come by position, in the order that `argnums` counts."""
    if op.rules.definition is None or isinstance(op, Version):
        return op.__signature__
    declared = dict(op.__signature__.parameters)
    own = [declared.pop(name) for name in op.rules.arguments]
    by_position = [parameter.replace(kind=Parameter.POSITIONAL_OR_KEYWORD) for parameter in own]
    return Signature([*by_position, *declared.values()])


def _call_of(op: Op, settings: Options) -> Fused:
    """Gives a formula of the op's arguments and then its mask, which calls the op."""

    def apply(arguments: Arguments, mask: Any) -> Any:
        return op.apply(arguments, None, settings if mask is True else {**settings, "where": mask})

    names = [f"{name}_" if name in KEYWORDS else name for name in op.rules.arguments]
    call = f"return apply_(({', '.join(names)},), mask_)"
    formula: Any = define("formula", [*names, "mask_"], call, apply_=apply)
    formula.__name__ = op.__name__
    return Fused(formula, follows_numpy=True)
