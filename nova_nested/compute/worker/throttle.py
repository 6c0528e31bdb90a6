"""Letting a crowd of hosts at the databases, the conductor and Placement a few at a time."""

import contextlib
import dataclasses
import threading
import time
from collections.abc import Iterator
from typing import Self

_GLANCE_SECONDS = 0.5


class Throttle:
    """A semaphore that stops counting one who stays too long, so stalling blocks nobody."""

    def __init__(self, width: int, longest_stay: float, after: "Throttle | None" = None) -> None:
        """Nobody passes while there is a queue at `after`."""
        self._width, self._longest_stay, self._after = width, longest_stay, after
        self._queue = threading.Lock()
        self._left = threading.Condition()
        self._entered_at: dict[object, float] = {}

    @property
    def is_crowded(self) -> bool:
        return self._queue.locked()

    @contextlib.contextmanager
    def passing(self) -> Iterator[None]:
        ticket = object()
        # Only the first in the queue is woken when another leaves.
        with self._queue, self._left:
            while not self._has_room():
                self._left.wait(_GLANCE_SECONDS)
            self._entered_at[ticket] = time.monotonic()
        try:
            yield
        finally:
            with self._left:
                del self._entered_at[ticket]
                self._left.notify()

    def _has_room(self) -> bool:
        recently = time.monotonic() - self._longest_stay
        inside = sum(each > recently for each in self._entered_at.values())
        return inside < self._width and not (self._after and self._after.is_crowded)


@dataclasses.dataclass(frozen=True)
class Throttles:
    """A worker's throttles. A host that connects is registered first, and then started."""

    registering: Throttle
    starting: Throttle
    # For all else, since one change in Neutron may wake every host.
    routine: Throttle

    @classmethod
    def new(cls) -> Self:
        registering = Throttle(4, longest_stay=10)
        starting = Throttle(2, longest_stay=3, after=registering)
        return cls(registering, starting, routine=Throttle(8, longest_stay=2))
