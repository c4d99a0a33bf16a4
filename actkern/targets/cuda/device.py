"""Runs kernels on one GPU. It has the operations of the `host` module, for arrays in any memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ... import dtypes
from ...kernels.selection import bits_of, where_kernel
from .. import host
from ..device_array import DeviceArray, view
from ..kernel import Kernel
from ..overlap import is_entangled
from ..row import RowKernel
from . import elementwise, rows
from .compiler import Launch, start
from .jobs import Cast, Formula, Gather, Job
from .memory import DeviceMemory, repeated, unrepeated
from .replays import Started

BOOL = np.dtype(bool)


class Device(DeviceMemory):
    def empty(
        self, shape: Sequence[int], dtype: np.dtype, like: Sequence[Any] = (), order: Any = "K"
    ) -> Any:
        return self.allocate(shape, dtype, like, order)

    def run(
        self,
        kernel: Kernel,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        mask: Any = None,
        fresh: bool = True,
    ) -> None:
        inputs = [
            self._as(array, dtype) for array, dtype in zip(inputs, kernel.array_types, strict=False)
        ]
        dtype, job = kernel.array_types[-1], Formula(kernel._replace(disguise=None))
        if all(output.dtype == dtype for output in outputs):
            self._launch(job, inputs, outputs, mask, fresh)
            return
        results = [self.allocate(output.shape, dtype, [output]) for output in outputs]
        self._launch(job, inputs, results)
        mask = None if mask is None else self.upload(mask).astype(BOOL)  # it may overlap an output
        for result, output in zip(results, outputs, strict=True):
            self.copy(result, output, mask)

    def copy(self, source: Any, out: Any, mask: Any = None) -> None:
        have, want = dtypes.native(source.dtype), dtypes.native(out.dtype)
        if have == want:
            bits = bits_of(have)
            self._launch(Cast(bits, bits), [source], [out], mask, fresh=False)
        elif want.kind == "c":
            source = self.upload(source)
            imaginary = view(source, np.imag) if have.kind == "c" else np.zeros((), have)
            self.copy(view(source, np.real), view(out, np.real), mask)
            self.copy(imaginary, view(out, np.imag), mask)
        elif have.kind == "c" and want == BOOL:
            real, imaginary = (view(source, part) for part in (np.real, np.imag))
            self.run(where_kernel(BOOL), [real, host.TRUE, imaginary], [out], mask, fresh=False)
        elif have.kind == "c":
            self.copy(view(source, np.real), out, mask)
        else:
            self._launch(Cast(have, want), [source], [out], mask, fresh=False)

    def gather(self, array: Any, places: tuple[np.ndarray, ...], starts: np.ndarray | None) -> Any:
        array, rank = self.upload(array), len(places)
        starts = np.arange(len(places[0]) + 1) if starts is None else starts.astype(np.int64)
        out = self.empty((len(starts) - 1, *array.shape[rank:]), array.dtype)
        offsets = self.upload(_byte_offsets(places, array.strides))
        within = _byte_offsets(np.indices(array.shape[rank:], sparse=True), array.strides[rank:])
        bounds = self.upload(starts.reshape(-1, *[1] * within.ndim))
        runs = [view(bounds, lambda a: a[:-1]), view(bounds, lambda a: a[1:])]
        for part in (np.real, np.imag) if array.dtype.kind == "c" else (np.asarray,):
            source = view(array, part)
            addresses = [np.asarray(within + source.address), np.asarray(offsets.address)]
            self._launch(Gather(source.dtype), [*runs, *addresses], [view(out, part)])
        return out

    def run_rows(
        self, kernel: RowKernel, inputs: Sequence[Any], span: Sequence[Any], scale: Any, out: Any
    ) -> None:
        if not out.size:
            return
        ends = [self._passed(np.asarray(end, np.int64)) for end in span]
        with self._writing([out], preserving=False) as (result,):
            inputs = [self._apart(self.upload(array), [result]) for array in inputs]
            factor = np.asarray(scale, kernel.compute)
            self._start(rows.launch(kernel, inputs, ends, factor, result))

    def _launch(
        self,
        job: Job,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        mask: Any = None,
        fresh: bool = True,
    ) -> None:
        if not outputs[0].size:
            return
        with self._writing(outputs, preserving=mask is not None) as results:
            passed = [self._passed(a) for a in (inputs if mask is None else [*inputs, mask])]
            if not fresh:
                passed = [self._apart(array, results) for array in passed]
            self._start(elementwise.launch(job, passed, results, mask is not None))

    def _start(self, launch: Launch) -> None:
        words: list[Any] = [*launch.words]
        owners = {}
        for i, word in enumerate(launch.words):
            if isinstance(word, DeviceArray):
                words[i], owners[i] = word.address, id(word.native)
        self.log.append(Started(launch.kernel, words, launch.threads, owners))
        start(launch.kernel, words, launch.threads, self.owner.stream)

    def _as(self, array: Any, dtype: np.dtype) -> Any:
        if array.dtype == dtype:
            return array
        if isinstance(array, DeviceArray) or array.size > 1:
            return repeated(self.upload(unrepeated(array)).astype(dtype), array)
        scalar = np.empty(array.shape, dtype)
        host.copy(array, scalar)
        return scalar

    def _passed(self, array: Any) -> Any:
        """A single number on the host stays there, and travels with the launch."""
        if isinstance(array, DeviceArray) or array.size != 1:
            return self.upload(array)
        return array.astype(dtypes.native(array.dtype))

    def _apart(self, array: Any, outputs: Sequence[DeviceArray]) -> Any:
        """`array`, or a copy if one thread could overwrite what another has yet to read."""

        def meets(out: DeviceArray) -> bool:
            return array.inspect(lambda a: out.inspect(lambda b: is_entangled(a, b)))

        if not isinstance(array, DeviceArray) or not any(map(meets, outputs)):
            return array
        return repeated(unrepeated(array).astype(array.dtype), array)

    @contextmanager
    def _writing(self, outputs: Sequence[Any], preserving: bool) -> Iterator[Sequence[DeviceArray]]:
        """The outputs on the device. One that lives on the host is copied back afterwards."""
        if all(isinstance(output, DeviceArray) for output in outputs):
            yield outputs
            return
        distinct = [unrepeated(output) for output in outputs]
        mirrors = [
            self.upload(each)
            if preserving
            else self.allocate(each.shape, dtypes.native(each.dtype), [each])
            for each in distinct
        ]
        yield list(map(repeated, mirrors, outputs))
        for mirror, each in zip(mirrors, distinct, strict=True):
            host.copy(self.download(mirror), each)


class Visit(Device):
    """For NumPy arrays: they go to the GPU for each kernel, and the results come back."""

    def empty(
        self, shape: Sequence[int], dtype: np.dtype, like: Sequence[Any] = (), order: Any = "K"
    ) -> Any:
        return host.empty(shape, dtype, like, order)


def _byte_offsets(indices: Sequence[np.ndarray], strides: Sequence[int]) -> np.ndarray:
    steps = (
        index.astype(np.int64) * stride for index, stride in zip(indices, strides, strict=False)
    )
    return np.asarray(sum(steps), np.int64)
