"""The choice of layout and target, which every public function makes in the same way."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from . import dtypes
from .containers import is_container, tensors
from .containers.kinds import is_on_gpu, is_sparse
from .containers.protocols import PLAIN
from .targets import host
from .targets.choice import check_target, default_target

Arguments = tuple[Any, ...]
Settings = Mapping[str, Any]
DENSE, ALL_LAYOUTS = ("dense",), ("dense", "coo", "csr", "csc")


class Route:
    """Brings a call's arrays down to ones that a kernel can run on, and its results back up."""

    def __init__(self, name: str, layouts: tuple[str, ...]) -> None:
        self.__name__, self.layouts = name, layouts
        self.replays: dict[Any, Any] = {}  # of launches on a GPU

    def accepts(self, dtype: np.dtype) -> bool:
        return dtypes.is_real(dtype)

    def apply(self, arguments: Arguments, out: Any, options: Settings) -> Any:
        target = options.get("target")
        if target is not None:
            check_target(self.__name__, target)
        elif target := default_target.get():
            options = {**options, "target": target}  # so that a lazy array's chunks get it too
        everything = (*arguments, *tensors.as_tuple(out), options.get("where"))
        foreign = [value for value in everything if type(value) not in PLAIN]
        if not foreign and target != "cuda":
            return self.on_arrays(host, arguments, out, options)
        if any(map(is_sparse, foreign)):
            return self.on_sparse(arguments, out, options)
        on_gpu = any(map(is_on_gpu, foreign))
        if not on_gpu and any(map(is_container, foreign)):
            return self.on_containers(arguments, out, options)
        if on_gpu or target == "cuda":
            from .targets.cuda import placement  # the only way in, so the CPU never pays for it

            return placement.call(self, arguments, out, options)
        return self.on_arrays(host, arguments, out, options)

    def on_arrays(self, home: Any, arguments: Arguments, out: Any, options: Settings) -> Any:
        """Run in `home`, which is the `host` module or a CUDA `Device`."""
        raise NotImplementedError

    def on_containers(self, arguments: Arguments, out: Any, options: Settings) -> Any:
        raise NotImplementedError

    def on_sparse(self, arguments: Arguments, out: Any, options: Settings) -> Any:
        raise NotImplementedError


Handler = Callable[..., Any]


class Routine(Route):
    """A function that is not elementwise. Its handlers take its arguments and then its settings."""

    def __init__(
        self,
        name: str,
        dense: Handler,
        *,
        accepts: Callable[[np.dtype], bool] = dtypes.is_number,
        foreign: Handler | None = None,
        sparse: Handler | None = None,
    ) -> None:
        super().__init__(name, ALL_LAYOUTS if sparse else DENSE)
        self._dense, self._foreign, self._sparse, self._accepts = dense, foreign, sparse, accepts

    def __call__(self, *arguments: Any, out: Any = None, **settings: Any) -> Any:
        return self.apply(arguments, out, settings)

    def accepts(self, dtype: np.dtype) -> bool:
        return self._accepts(dtype)

    def on_arrays(self, home: Any, arguments: Arguments, out: Any, options: Settings) -> Any:
        settings = {name: value for name, value in options.items() if name != "target"}
        return self._dense(home, *arguments, out, **settings)

    def on_containers(self, arguments: Arguments, out: Any, options: Settings) -> Any:
        if tensors.among(arguments, out, options):
            return tensors.apply(self, arguments, out, options)
        result = self._foreign(*arguments, out, **options) if self._foreign else NotImplemented
        if result is not NotImplemented:
            return result
        if is_container(out) and not isinstance(out, np.ndarray):
            raise TypeError(f"{self.__name__}: out must be an array, not {type(out).__name__}")
        plain = tuple(np.asarray(value) if is_container(value) else value for value in arguments)
        result = self.apply(plain, None if out is None else np.asarray(out), options)
        return result if out is None else out

    def on_sparse(self, arguments: Arguments, out: Any, options: Settings) -> Any:
        if self._sparse is None:
            raise TypeError(f"{self.__name__}: it takes dense arrays, not sparse ones")
        return self._sparse(*arguments, out, **options)
