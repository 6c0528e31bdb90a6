"""A lock for each of many things."""

import threading
import weakref
from collections.abc import Callable
from typing import Any


class Locks:
    """Gives the lock of a name. One lasts only while it is held or waited for."""

    def __init__(self, new: Callable[[], Any] = threading.Lock) -> None:
        self._new, self._guard = new, threading.Lock()
        self._locks: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()

    def __call__(self, name: str) -> Any:
        with self._guard:
            return self._locks.setdefault(name, self._new())
