"""What differs between the managers of Nova 33 and Nova 34."""

import contextlib
import queue
from collections.abc import Callable
from concurrent import futures
from typing import Any

from nova.compute import manager
from oslo_context import context as oslo_context
from oslo_log import log

from nova_nested.common import executor

LOG = log.getLogger(__name__)

IS_NOVA_33 = not hasattr(manager.ComputeManager, "_start_recorded_task")


class LongTasks:
    """A host's builds and snapshots, in the shape of the futurist executor that Nova 33 expects."""

    # What its `spawn_on` reads, only to log it.
    _shutdown_lock = contextlib.nullcontext()
    _workers = ()
    _work_queue: queue.SimpleQueue[None] = queue.SimpleQueue()
    statistics = None

    def __init__(self, threads: executor.Executor) -> None:
        self._threads = threads

    def submit(self, task: Callable[..., Any], *args: Any, **kwargs: Any) -> futures.Future[Any]:
        context = oslo_context.get_current()

        def run() -> Any:
            if context:
                context.update_store()
            try:
                return task(*args, **kwargs)
            except Exception:
                # Nobody reads the future.
                LOG.exception("A build or a snapshot failed")
                raise

        return self._threads.submit(run)
