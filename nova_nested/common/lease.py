"""Keeping a service's row in the database alive, which tells the others that the service is."""

import logging
import os
import sys
import time
from collections.abc import Callable

from nova_nested.common import periodic, threads

LOG = logging.getLogger(__name__)

_SAFE_SHARE = 0.85
_GLANCE_SECONDS = 0.25
_LONGEST_PAUSE = 2


class Watchdog:
    """Replaces the process when its lease is late, since threads cannot be stopped."""

    def __init__(self, lifetime: float) -> None:
        self._patience = lifetime * _SAFE_SHARE
        self._deadline = float("inf")
        threads.start(self._watch)

    def feed(self, asked_at: float) -> None:
        """Note that the lease was renewed by a request made at this monotonic time."""
        self.check()
        self._deadline = asked_at + self._patience

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def check(self) -> None:
        """Call it before taking on work: a process that was frozen wakes in any order."""
        if time.monotonic() > self._deadline:
            LOG.error("Restarting: the database lease could not be renewed")
            os.execv(sys.executable, sys.orig_argv)

    def _watch(self) -> None:
        while True:
            self.check()
            time.sleep(_GLANCE_SECONDS)


class Lease:
    """Renews a lease. With a watchdog, the process restarts before the lease could run out."""

    def __init__(
        self, extend: Callable[[], bool | None], lifetime: float, dog: Watchdog | None = None
    ) -> None:
        """`extend` writes the row. It returns False if another process has the lease."""
        self._extend, self._lifetime, self._dog = extend, lifetime, dog
        self._renewed_at = float("-inf")

    def renew(self) -> bool:
        """Return whether this process has the lease."""
        if self._dog:
            self._dog.check()
        asked_at = time.monotonic()
        if self._extend() is False:
            return False
        if self._dog:
            self._dog.feed(asked_at)
        self._renewed_at = asked_at
        return True

    def keep(self) -> None:
        """Renew it from now on."""
        pause = min(self._lifetime / 10, _LONGEST_PAUSE)
        periodic.Schedule(periodic.Task("renew the lease", pause, self.renew)).start()

    def problem(self) -> str | None:
        is_late = time.monotonic() - self._renewed_at > self._lifetime / 2
        return "The lease is not being renewed. Check the database." if is_late else None
