"""The servers of a host whose ports are out of date, and when each is to be tried."""

import time
from collections.abc import Iterable

SOONEST_RETRY, _LATEST_RETRY = 2, 60


class Backlog:
    """A server whose sync fails waits twice as long each time. Any thread may call."""

    def __init__(self) -> None:
        self._stale: set[str] = set()
        # When to try again, and how long that wait is.
        self._retries: dict[str, tuple[float, float]] = {}

    def add(self, server_id: str) -> None:
        self._stale.add(server_id)

    def add_at_once(self, server_id: str) -> None:
        self.note_success(server_id)
        self.add(server_id)

    def remove(self, server_ids: Iterable[str]) -> None:
        self._stale.difference_update(server_ids)

    def waits(self) -> dict[str, float]:
        """Seconds until each is due."""
        now = time.monotonic()
        return {each: self._retries.get(each, (0, 0))[0] - now for each in list(self._stale)}

    def note_success(self, server_id: str) -> None:
        self._retries.pop(server_id, None)

    def note_failure(self, server_id: str) -> bool:
        """Note that a server's sync has failed, and return whether it has failed before."""
        wait = min(self._retries.get(server_id, (0, 1))[1] * 2, _LATEST_RETRY)
        self._retries[server_id] = (time.monotonic() + wait, wait)
        return wait > SOONEST_RETRY
