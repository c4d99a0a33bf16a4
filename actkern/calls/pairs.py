"""Plans an elementwise formula over the pairs that lie along one axis of an array."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from ..arrays.device_array import unrepeated, view
from ..arrays.overlap import overlaps_itself
from ..definition import Definition
from . import elementwise
from .steps import Steps


class Pairing(NamedTuple):
    """Of n elements, i goes with i + n/2. If they are interleaved, 2i goes with 2i + 1."""

    op: str
    axis: int  # counted from the end
    is_interleaved: bool = False

    def halves(self, steps: Steps, name: str, slot: int, **models: int) -> list[int]:
        """Takes views of the pairs' first and second members.

        The `models` are the slots of arrays that must have an element for each pair. A fingerprint
        does not hold that, so it is checked in every call.
        """
        sample = steps.values[slot]
        if sample.size and overlaps_itself(unrepeated(sample)):
            # Its halves could have strides that agree by chance, unknown to a fingerprint.
            slot = steps.cast(slot, sample.dtype)
        first = steps.view(partial(self._checked_first, name, (*models,)), slot, *models.values())
        return [first, steps.view(partial(view, rearrange=self._member(1)), slot)]

    def _checked_first(self, name: str, names: Sequence[str], array: Any, *models: Any) -> Any:
        length = array.shape[self.axis]
        if length % 2:
            raise ValueError(
                f"{self.op}: {name} has {length} elements along the axis; it needs an even number"
            )
        for other, model in zip(names, models, strict=True):
            if 2 * model.shape[self.axis] != length:
                raise ValueError(
                    f"{self.op}: {name} has {length} elements along the axis, so {other} needs "
                    f"{length // 2} there, not {model.shape[self.axis]}"
                )
        return view(array, self._member(0))

    def _member(self, number: int) -> Callable[[Any], Any]:
        axis, inner = self.axis, (slice(None),) * (-1 - self.axis)

        def alternate(array: Any) -> Any:
            return array[(..., slice(number, None, 2), *inner)]

        def half(array: Any) -> Any:
            count = array.shape[axis] // 2
            return array[(..., slice(number * count, (number + 1) * count), *inner)]

        return alternate if self.is_interleaved else half

    def launch(
        self,
        steps: Steps,
        definition: Definition,
        inputs: Sequence[int],
        outputs: Sequence[int],
        **keywords: Any,
    ) -> list[int]:
        """Runs an elementwise definition on these slots. With no `outputs`, it makes new ones."""
        arguments = [steps.values[slot] for slot in inputs]
        out = tuple(steps.values[slot] for slot in outputs) or None
        job = elementwise.job(
            replace(definition, name=self.op), (*arguments, True, out), **keywords
        )
        slots: dict[Any, Any] = {None: None, **dict(enumerate([*inputs, None, *outputs]))}

        def moved(operands: Sequence[Any]) -> tuple[Any, ...]:
            return tuple(x._replace(position=slots[x.position]) for x in operands)

        return steps.launch(replace(job, inputs=moved(job.inputs), outputs=moved(job.outputs)))
