"""Restarting a process before its lease could have gone to another."""

import logging
import os
import sys
import threading
import time

LOG = logging.getLogger(__name__)

_SAFE_SHARE = 0.85
_GLANCE_SECONDS = 0.25


class Watchdog:
    """Replaces the process when its lease is late, since threads cannot be stopped."""

    def __init__(self, lifetime: float) -> None:
        self._patience = lifetime * _SAFE_SHARE
        self._deadline = float("inf")
        threading.Thread(target=self._watch, name="watchdog", daemon=True).start()

    def feed(self, asked_at: float) -> None:
        """The lease has been renewed, by a request made at this monotonic time."""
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
