"""The gradient of a formula, which is another formula."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import Any

from ..annotations import Array
from ..calls import checks
from ..containers.bound import Arguments, Options
from ..definition import Argument, Role
from ..dispatch import Op
from ..jit.numbers import define
from .fused import Entry, Fused, fuse
from .recorder import Recorder
from .substitutes import Substitutes

Argnums = int | tuple[int, ...]


def bwd(f: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Array]:
    """Gives ``backward(dy, *args)``: `dy` times the slope of `f` along the arguments in `argnums`.

    `dy` is a tuple if `f` returns one. Each gradient is summed to the shape of its argument.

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


def pullback(op: Op, wanted: tuple[int, ...], options: Options) -> Callable[..., Any]:
    """Gives ``backward(dys, *arguments, where)`` for a call of any op that a formula may hold."""
    ignored = ("where", "dtype", "casting", "order")
    settings = tuple([item for item in options.items() if item[0] not in ignored])
    return _pullback(op, wanted, settings)


@lru_cache(maxsize=256)
def _pullback(op: Op, wanted: tuple[int, ...], settings: tuple[Any, ...]) -> Callable[..., Any]:
    names = [f"a{i}" for i in range(len(op.rules.arguments))]
    call = f"return apply_(op_, ({', '.join(names)},), settings_, mask)"
    subject = op.fused if isinstance(op, Entry) else op  # which brings what it reads under watch
    made = define("f", [*names, "mask"], call, apply_=_apply, op_=subject, settings_=settings)
    made.__name__ = op.__name__
    backward = Backward(fuse(made), wanted)
    return partial(backward, target=dict(settings).get("target"))


def _apply(subject: Any, arguments: Arguments, settings: Any, mask: Any) -> Any:
    options = dict(settings) | ({} if mask is True else {"where": mask})
    return subject.as_op().apply(arguments, None, options)


@lru_cache(maxsize=64)
def _as_fused(f: Callable[..., Any]) -> Fused:
    if not isinstance(f, Op):
        return fuse(f)
    own = [p for p in f.__signature__.parameters.values() if p.name in f.rules.arguments]
    passed = ", ".join(f"{p.name}={p.name}" for p in own)
    made = define("f", [p.name for p in own], f"return op_({passed})", op_=f)
    made.__name__ = f.__name__
    made.__defaults__ = tuple(p.default for p in own if p.default is not p.empty)
    return fuse(made)


def _checked(argnums: Any) -> Argnums:
    if isinstance(argnums, tuple | list):
        return tuple(checks.as_integer("argnums", "each", each) for each in argnums)
    return checks.as_integer("argnums", "it", argnums)


def _derived(fused: Fused, argnums: Argnums, kind: Any) -> Any:
    """Kept with the formula, so that asking again in a loop plans nothing again."""
    known = vars(fused).setdefault("_derived", {})
    if (kind, argnums) not in known:
        known[kind, argnums] = kind(fused, argnums)
    return known[kind, argnums]


class Gradient(Fused):
    """It takes so many `seeds`, then the formula's arguments. With none, it gives the value too."""

    def __init__(self, forward: Fused, argnums: Argnums, seeds: int) -> None:
        count, wanted = len(forward.arguments), argnums if type(argnums) is tuple else (argnums,)
        if not wanted or not all(-count <= each < count for each in wanted):  # type: ignore[operator]
            raise ValueError(f"argnums={argnums}, but {forward.__name__} has {count} arguments")
        self._forward, self._seeds = forward, seeds
        self._wanted: list[int] = [each % count for each in wanted]  # type: ignore[operator]
        self._is_one = type(argnums) is not tuple and seeds > 0
        super().__init__(forward.formula)

    def own_arguments(self) -> tuple[Argument, ...]:
        own = self._forward.own_arguments()
        stem = "dy" + "_" * any(each.name.startswith("dy") for each in own)
        names = [stem] if self._seeds == 1 else [f"{stem}{i}" for i in range(self._seeds)]
        return (*(Argument(name, Role.UPSTREAM) for name in names), *own)

    def body(self, recorder: Recorder, substitute: Substitutes, values: Sequence[Any]) -> Any:
        seeds, given = values[: self._seeds], [*values[self._seeds :]]
        for i in dict.fromkeys(self._wanted):
            given[i] = recorder.record("variable", given[i], mark=len(recorder.operations))
        y = self._forward.body(recorder, substitute, given)
        results = y if type(y) is tuple else (y,)
        if not seeds:
            if type(y) is tuple:
                recorder.refuse("the result must be a scalar, not a tuple; use act.bwd")
            y, seeds = recorder.record("scalar", y), [1]
        if len(seeds) != len(results):
            recorder.refuse(f"dy must be a tuple with one array for each of {len(results)} results")
        operands = *results, *seeds, *(given[i] for i in self._wanted)
        slopes = tuple(
            recorder.record("gradient", *operands, results=len(results), index=i)
            for i in range(len(self._wanted))
        )
        return slopes[0] if self._is_one else slopes if self._seeds else (y, *slopes)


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
