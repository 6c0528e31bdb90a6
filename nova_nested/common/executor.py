"""A pool of threads that keeps none idle."""

import collections
import functools
import threading
from collections.abc import Callable
from concurrent import futures
from typing import Any

from nova_nested.common import threads


class Executor(futures.Executor):
    """Runs work in up to `width` threads. It keeps none idle, since a worker has thousands."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._changed = threading.Condition()
        self._waiting: collections.deque[tuple[futures.Future[Any], Callable[[], Any]]]
        self._waiting = collections.deque()
        self._threads = 0

    def submit(self, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> futures.Future[Any]:
        future: futures.Future[Any] = futures.Future()
        with self._changed:
            self._waiting.append((future, functools.partial(work, *args, **kwargs)))
            if self._threads < self._width:
                threads.start(self._work)
                self._threads += 1
        return future

    def wait_until_empty(self, seconds: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._threads, seconds)

    def wait_until_none_waits(self, seconds: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._waiting, seconds)

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.notify_all()
                if not self._waiting:
                    self._threads -= 1
                    return
                future, work = self._waiting.popleft()
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)
