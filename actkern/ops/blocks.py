"""A linear layer's cross-entropy and its gradients, a block of rows at a time."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import prod
from typing import Any

import numpy as np

from .. import dtypes
from ..calls import checks
from ..containers.products import NumPy, library_of
from ..lanes.values import INDEX
from . import losses
from .activations import OPS

# A block has so many rows that reading the matrix again costs little beside its products. With few
# classes it has more, up to so many logits.
ROWS_ON_CPU, LOGITS_ON_CPU = 256, 2**21
ROWS_ON_GPU, LOGITS_ON_GPU = 2048, 2**25
DIFFERENTIABLE = ("x", "matrix", "bias")


@contextmanager
def linear_loss(
    op: str, operands: Mapping[str, Any], settings: Mapping[str, Any]
) -> Iterator["LinearLoss"]:
    """Checks a call, and gives it within its library's context."""
    library = library_of(op, operands)
    with library.working():
        yield LinearLoss(library, operands, settings)


class LinearLoss:
    """One call, once it has been checked. Its operands are arrays of one library."""

    def __init__(
        self, library: NumPy, operands: Mapping[str, Any], settings: Mapping[str, Any]
    ) -> None:
        self.op, self.library = library.op, library
        self.arrays = {
            name: self.library.adopt(name, value)
            for name, value in operands.items()
            if name != "out" and (value is not None or name not in ("bias", "weight"))
        }
        self._settings, self._reduction = settings, settings["reduction"]
        smoothing = settings["label_smoothing"]
        losses.check_settings(self.op, settings["ignore_index"], smoothing, self._reduction)
        self._check_shapes()
        self._choose_types(operands, settings["logits_dtype"], settings["dtype"])

    @property
    def can_foresee_gradients(self) -> bool:
        """Tells if they can be made beside the loss, to be multiplied by dy later.

        In float16 they would underflow, since dy is what brings them into its range.
        """
        return self._reduction != "none" and self._logits_type != dtypes.FLOAT16

    def forward(self, wanted: Sequence[str] = (), out: Any = None) -> list[Any]:
        """Gives the loss, and then the `wanted` gradients for a dy of 1, before any rounding."""
        if out is not None:
            self._check_output(out)
        divisor = self._divisor()
        by_row, gradients = self._sweep(1 / divisor if wanted else None, wanted)
        if self._reduction == "none":
            loss = by_row.reshape(self.result_shape)
        else:
            loss = self.library.sum(by_row, dtypes.FLOAT64) / divisor
        return [self.scaled(loss, 1, self.dtype, out), *gradients]

    def backward(self, wanted: Sequence[str], keeps_types: bool) -> list[Any]:
        """Gives the `wanted` gradients for the operand `dy`, from logits that it makes again."""
        dy = self.library.cast(self.arrays["dy"], self._wide) / self._divisor()
        if self._reduction == "none":
            dy = self.library.module.broadcast_to(dy, self.result_shape).reshape(self._count)
        _, gradients = self._sweep(dy, wanted)
        named = dict(zip(wanted, gradients, strict=True))
        return self.finished(named, 1, may_overwrite=True, keeps_types=keeps_types)

    def finished(
        self, gradients: Mapping[str, Any], dy: Any, may_overwrite: bool, keeps_types: bool = True
    ) -> list[Any]:
        """Multiplies each gradient by dy, and rounds it to its operand's type or the result's."""
        is_one = (type(dy) is int or not self.library.is_on_gpu) and dy == 1
        results = []
        for name, gradient in gradients.items():
            dtype = self._layer_types.get(name, self._layer_types["matrix"])
            dtype = dtype if keeps_types and dtypes.is_float(dtype) else self.dtype
            if not (may_overwrite and dtype == self.library.type_of(gradient)):
                gradient = self.scaled(gradient, dy, dtype)
            elif not is_one:
                self.scaled(gradient, dy, dtype, out=gradient)
            results.append(gradient)
        return results

    def scaled(self, array: Any, factor: Any, dtype: np.dtype, out: Any = None) -> Any:
        """Gives ``array * factor`` in `dtype`, with one rounding."""
        result = self.library.empty(array.shape, dtype) if out is None else out
        OPS["linear"](array, alpha=factor, out=result, target=self._settings["target"])
        is_scalar = out is None and type(result) is np.ndarray and not result.ndim
        return result[()] if is_scalar else result

    def _choose_types(self, operands: Mapping[str, Any], logits_dtype: Any, dtype: Any) -> None:
        kinds = {name: self.library.type_of(array) for name, array in self.arrays.items()}
        # A Python number has no type of its own.
        typed = [
            name for name in DIFFERENTIABLE if name in kinds and not dtypes.is_weak(operands[name])
        ]
        self._layer_types = {name: kinds[name] for name in typed}
        if logits_dtype is None:
            logits_dtype = dtypes.as_float(dtypes.promote([*self._layer_types.values()]))
        self._logits_type = checks.as_float_type(self.op, logits_dtype)
        if dtype is None:
            labels_type = self._logits_type if self._are_classes else kinds["labels"]
            dtype = dtypes.promote([self._logits_type, labels_type])
        self.dtype = checks.as_float_type(self.op, dtype)
        self._wide = dtypes.compute_type(dtypes.promote([self._logits_type, self.dtype]))

    def _check_shapes(self) -> None:
        op, shapes = self.op, {name: tuple(array.shape) for name, array in self.arrays.items()}
        x, matrix = shapes["x"], shapes["matrix"]
        if len(matrix) != 2 or x[-1:] != matrix[1:]:
            raise ValueError(
                f"{op}: x has shape {x} and the matrix {matrix}; "
                "they need (..., features) and (classes, features)"
            )
        if checks.as_integer(op, "axis", self._settings["axis"]) not in (-1, len(x) - 1):
            raise ValueError(f"{op}: axis must be the last, where the product has its classes")
        self._count, self._classes = prod(x[:-1]), matrix[0]
        self.result_shape = x[:-1] if self._reduction == "none" else ()
        logits, labels_type = (*x[:-1], matrix[0]), self.library.type_of(self.arrays["labels"])
        self._are_classes = losses.check_labels(op, shapes["labels"], labels_type, logits, -1)
        for name in ("bias", "weight"):
            if shapes.get(name, ()) not in ((), matrix[:1]):
                raise ValueError(
                    f"{op}: {name} has shape {shapes[name]}, but there are {matrix[0]} classes"
                )
        if not checks.broadcasts_to(shapes.get("dy", ()), self.result_shape):
            raise ValueError(
                f"{op}: dy has shape {shapes['dy']}, "
                f"but the forward result has shape {self.result_shape}"
            )

    def _check_output(self, out: Any) -> None:
        if not isinstance(out, type(self.library.empty((), self.dtype))):
            raise TypeError(f"{self.op}: out must be an array or None, not {type(out).__name__}")
        stand_in = np.empty(tuple(out.shape), self.library.type_of(out))
        checks.check_output(self.op, stand_in, self.result_shape, self.dtype, may_be_wider=False)

    def _labels(self) -> Any:
        labels = self.arrays["labels"]
        if self._are_classes:
            return self.library.cast(labels, INDEX).reshape(self._count)
        return labels.reshape(self._count, self._classes)

    def _divisor(self) -> Any:
        """Gives what the rows' losses are divided by. On a GPU it stays there, so nothing waits."""
        library, weight = self.library, self.arrays.get("weight")
        if self._reduction != "mean" or not self._are_classes:
            return max(self._count, 1) if self._reduction == "mean" else 1
        labels = self._labels()
        counts = labels != self._settings["ignore_index"]
        shares = counts
        if weight is not None:
            weight = library.module.broadcast_to(weight, (self._classes,))
            shares = library.module.where(counts, weight[labels.clip(0, self._classes - 1)], 0)
        # The mean over no rows is 0.
        return library.module.where(counts.any(), library.sum(shares, self._wide), 1)

    def _factor(self, name: str) -> Any:
        rounded = self.library.cast(self.arrays[name], self._logits_type)
        return self.library.cast(rounded, self.library.factor_type(self._logits_type))

    def _blocks(self) -> Iterator[slice]:
        """Yields them from the longest. There is one even if there are no rows."""
        is_on_gpu = self.library.is_on_gpu
        rows, logits = (ROWS_ON_GPU, LOGITS_ON_GPU) if is_on_gpu else (ROWS_ON_CPU, LOGITS_ON_CPU)
        step = max(rows, logits // self._classes // rows * rows)
        for start in range(0, max(self._count, 1), step):
            yield slice(start, min(start + step, self._count))

    def _sweep(self, dy: Any, wanted: Sequence[str]) -> tuple[Any, list[Any]]:
        """Gives each row's loss, and the gradients. `dy` is one number, or one for each row."""
        library, labels, matrix = self.library, self._labels(), self._factor("matrix")
        x = self._factor("x").reshape(self._count, matrix.shape[1])
        bias = self._factor("bias") if "bias" in self.arrays else None
        if self._are_classes and not library.is_on_gpu:
            losses.check_range(self.op, labels, self._settings["ignore_index"], self._classes)
        total_type = dtypes.compute_type(self._logits_type)
        shapes = {"x": x.shape, "matrix": matrix.shape, "bias": (self._classes,)}
        gradients = {name: library.empty(shapes[name], total_type) for name in wanted}
        by_row, blocks = library.empty((self._count,), self._wide), [*self._blocks()]
        room = library.empty((blocks[0].stop, self._classes), library.type_of(x))
        for block in blocks:
            logits = room[: block.stop - block.start]
            library.multiply(x[block], matrix.T, logits, bias)
            own_dy = dy[block] if checks.shape_of(dy) else dy
            by_row[block] = self._loss_and_slopes(logits, labels[block], own_dy)
            if "x" in wanted:
                library.multiply(logits, matrix, gradients["x"][block])
            if "matrix" in wanted:
                add = library.accumulate if block.start else library.multiply
                add(logits.T, x[block], gradients["matrix"])
            if "bias" in wanted:
                earlier = gradients["bias"] if block.start else 0
                gradients["bias"][:] = earlier + library.sum(logits, total_type)
        if "x" in wanted:
            gradients["x"] = gradients["x"].reshape(self.arrays["x"].shape)
        return by_row, [*gradients.values()]

    def _loss_and_slopes(self, logits: Any, labels: Any, dy: Any) -> Any:
        """Gives the rows' losses. If there is a `dy`, their gradient takes the logits' place."""
        op, arguments = losses.cross_entropy, (logits, labels, self.arrays.get("weight"))
        shared = {key: self._settings[key] for key in ("ignore_index", "label_smoothing", "target")}
        options = shared | {"reduction": "none", "dtype": self._wide}
        if dy is None:
            return op.apply(arguments, None, options)
        values, settings = op.gathered(arguments, None, options)
        own_type = self.library.type_of(logits)
        if self._are_classes and dtypes.compute_type(own_type) == self._wide:
            options["dtype"] = own_type  # a 16-bit result takes less work
        passes = op.passes(*op.gathered(arguments, None, options), (0,))
        results = passes.forward.run(values, settings)
        at_hand = (*arguments, logits, *results)
        passes.backward((dy, *[at_hand[position] for position in passes.saved]))
        return results[0]
