"""A lock for each of many things."""

import contextlib
import threading
import weakref
from collections.abc import Iterator


class Locks:
    """Locks by name. One lasts only while it is held or waited for."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._locks: weakref.WeakValueDictionary[str, threading.Lock]
        self._locks = weakref.WeakValueDictionary()

    @contextlib.contextmanager
    def held(self, name: str) -> Iterator[None]:
        with self._guard:
            lock = self._locks.setdefault(name, threading.Lock())
        with lock:
            yield
