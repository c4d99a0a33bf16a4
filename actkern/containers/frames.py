"""A DataFrame beside other arrays. Left to itself, pandas would merge its columns into one type."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .bound import BoundOp


def needs_columns(inputs: Sequence[Any]) -> bool:
    pandas = sys.modules.get("pandas")
    if (
        pandas is None
        or len(inputs) < 2
        or not any(isinstance(a, pandas.DataFrame) for a in inputs)
    ):
        return False
    return all(isinstance(array, pandas.DataFrame | np.ndarray) for array in inputs)


def by_column(bound: BoundOp, inputs: Sequence[Any]) -> Any:
    frames = {i: array for i, array in enumerate(inputs) if not isinstance(array, np.ndarray)}
    model, *others = frames.values()
    for frame in others:
        if not (frame.index.equals(model.index) and frame.columns.equals(model.columns)):
            model, _ = model.align(frame)
    aligned = {i: frame.align(model, join="right")[0] for i, frame in frames.items()}
    try:
        spread = {
            i: np.broadcast_to(a, model.shape) for i, a in enumerate(inputs) if i not in frames
        }
    except ValueError:
        shapes = ", ".join(str(array.shape) for array in inputs)
        raise ValueError(
            f"{bound.op.__name__}: shapes {shapes} must broadcast to the frame's {model.shape}"
        ) from None

    def column(j: int) -> Any:
        pieces = {i: frame.iloc[:, j] for i, frame in aligned.items()}
        pieces |= {i: array[:, j] for i, array in spread.items()}
        return bound(*(pieces[i] for i in range(len(inputs))))

    result = type(model)({j: column(j) for j in range(model.shape[1])}, model.index, copy=False)
    return result.set_axis(model.columns, axis=1).__finalize__(model)
