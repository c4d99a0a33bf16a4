"""Device memory: host memory whose exact extents are known."""

from dataclasses import dataclass

import numpy as np

ALIGNMENT = 256  # all that cuMemAlloc promises
GUARD = 4096  # so that an overrun does not land in a neighbour
POISON = 0xA5  # not NaN, so that an unwritten element fails even where NaN is expected


@dataclass(frozen=True, eq=False)
class Allocation:
    address: int
    size: int
    device: int
    owner: str  # "driver", "cupy" or "torch"
    stream: int | None  # the owner's current stream, for a pool that has one


class Memory:
    """Takes no lock: finalizers free memory at any moment, so it works on copies of its dict."""

    def __init__(self) -> None:
        self._live: dict[int, tuple[Allocation, np.ndarray]] = {}
        self.poisons = True

    @property
    def allocations(self) -> list[Allocation]:
        return [allocation for allocation, _ in self._live.copy().values()]

    def allocate(self, size: int, device: int, owner: str, stream: int | None) -> Allocation:
        padded = np.empty(size + GUARD + 2 * ALIGNMENT, np.uint8)
        # An odd multiple, so that nothing comes to rely on more.
        skipped = (ALIGNMENT - padded.ctypes.data) % (2 * ALIGNMENT)
        contents = padded[skipped : skipped + size]
        if self.poisons:
            contents.fill(POISON)
        allocation = Allocation(padded.ctypes.data + skipped, size, device, owner, stream)
        self._live[allocation.address] = allocation, contents
        return allocation

    def free(self, address: int) -> None:
        del self._live[address]

    def contents(self, allocation: Allocation) -> np.ndarray:
        return self._live[allocation.address][1]

    def find(self, address: int, size: int = 1) -> Allocation | None:
        holding = (a for a in self.allocations if 0 <= address - a.address <= a.size - size)
        return next(holding, None)

    def table(self, device: int) -> np.ndarray:
        """The start and size of everything that a kernel on `device` may touch, in order."""
        extents = sorted((a.address, a.size) for a in self.allocations if a.device == device)
        return np.array(extents, np.uint64)

    def describe(self, address: int) -> str:
        def distance(allocation: Allocation) -> int:
            offset = address - allocation.address
            return max(-offset, offset - allocation.size)

        near = min(self.allocations, key=distance, default=None)
        if near is None or distance(near) > GUARD:
            return f"at {address:#x}, which is in no allocation,"
        return (
            f"at offset {address - near.address} of {near.size} bytes "
            f"allocated by {near.owner} on device {near.device},"
        )
