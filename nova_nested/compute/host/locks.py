"""The locks of a host's servers, and of their moves."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from nova_nested.common.locks import Locks

_lock_of_move = Locks()


class ServerLocks:
    """Held while a server or its ports change, so that nothing else acts in between."""

    def __init__(self) -> None:
        self._lock_of = Locks(threading.RLock)
        self._untouched: set[str] = set()

    @contextlib.contextmanager
    def hold(self, server_id: str, wait: bool = True) -> Iterator[bool]:
        """Yields False if it is not to be waited for, and another thread has it."""
        lock = self._lock_of(server_id)
        is_held = lock.acquire(blocking=wait)
        try:
            yield is_held
        finally:
            if is_held:
                self._untouched.discard(server_id)
                lock.release()

    def give_way(self, server_id: str, seconds: float) -> None:
        """Wait for whoever has it, but no longer than this."""
        lock = self._lock_of(server_id)
        if lock.acquire(timeout=seconds):
            lock.release()

    def is_free(self, server_id: str) -> bool:
        with self.hold(server_id, wait=False) as is_held:
            return is_held

    def watch(self, server_ids: Iterable[str]) -> Callable[[str], bool]:
        """Return what says that nobody has held a server's lock since, nor called this again."""
        self._untouched = watched = set(server_ids)
        return lambda server_id: self._untouched is watched and server_id in watched


class MoveLocks:
    """Held by whatever works on one host's side of a server's move. They outlast a session."""

    def __init__(self, host_name: str) -> None:
        self._host_name = host_name

    def hold(self, server_id: str) -> Any:
        return _lock_of_move(f"{self._host_name}/{server_id}")

    def is_held(self, server_id: str) -> bool:
        lock = self.hold(server_id)
        if is_free := lock.acquire(blocking=False):
            lock.release()
        return not is_free
