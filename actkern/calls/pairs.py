"""Plans an elementwise formula over the pairs that lie along one axis of an array."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any, NamedTuple

from ..arrays.device_array import DeviceArray, unrepeated, view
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
        first, second = self._viewer(name, 0, (*models,)), self._viewer(name, 1, ())
        return [steps.view(first, slot, *models.values()), steps.view(second, slot)]

    def _viewer(self, name: str, member: int, names: Sequence[str]) -> Callable[..., Any]:
        """On the CPU it runs in every call, so it remembers each index that it has checked."""
        axis, indexes = self.axis, dict[int, tuple[Any, ...]]()

        def take(array: Any, *models: Any) -> Any:
            length = array.shape[axis]
            if length not in indexes:
                indexes[length] = self._index(name, member, length)
            for model in models:
                if 2 * model.shape[axis] != length:
                    other = names[[*map(id, models)].index(id(model))]
                    raise ValueError(
                        f"{self.op}: {name} has {length} elements along the axis, so {other} needs "
                        f"{length // 2} there, not {model.shape[axis]}"
                    )
            if type(array) is DeviceArray:
                return view(array, itemgetter(indexes[length]))
            return array[indexes[length]]

        return take

    def _index(self, name: str, member: int, length: int) -> tuple[Any, ...]:
        if length % 2:
            raise ValueError(
                f"{self.op}: {name} has {length} elements along the axis; it needs an even number"
            )
        half = slice(member * length // 2, (member + 1) * length // 2)
        inner = [slice(None)] * (-1 - self.axis)
        return (..., slice(member, None, 2) if self.is_interleaved else half, *inner)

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
