"""What differs between the managers of Nova 33 and Nova 34."""

import contextlib
import functools
import queue
from collections.abc import Callable
from concurrent import futures
from typing import Any

from nova.compute import manager
from oslo_context import context as oslo_context
from oslo_log import log

from nova_nested.compute import executor

LOG = log.getLogger(__name__)

IS_NOVA_33 = not hasattr(manager.ComputeManager, "_start_recorded_task")


class _LongTasks:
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


class AnyReleaseManager(manager.ComputeManager):
    """Nova's manager, with one way to do each thing that its releases do differently."""

    share_manager: Any
    served: Any

    def _take_over(self, driver: Any, builds: executor.Executor) -> None:
        """Builds get threads of their own, so a host that stalls them starves no other."""
        self.driver = driver
        self._long_task_executor = _LongTasks(builds)
        if not IS_NOVA_33:
            self.share_manager = type(self.share_manager)(self.manila_api, driver)

    def _start_recorded_task(
        self,
        executor_type: Any,
        task_name: str,
        instance: Any,
        context: Any,
        func: Callable[..., Any],
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        """Only Nova 34 calls this. It need not record: a stopping service waits for threads."""
        if executor_type is type(executor_type).LONG_TASK:
            return self._long_task_executor.submit(functools.partial(func, *args, **kwargs))
        return super()._start_recorded_task(
            executor_type, task_name, instance, context, func, *args, **kwargs
        )

    def validate_console_port(self, ctxt: Any, instance: Any, port: str, console_type: str) -> bool:
        """Only a proxy calls this, and that of Nova 33 has no other way to make itself known."""
        is_valid: bool = super().validate_console_port(ctxt, instance, port, console_type)
        if is_valid:
            shared = self.served.shared
            consoles = shared.serial_console if console_type == "serial" else shared.vnc_console
            consoles.expect_proxy(instance.uuid)
        return is_valid

    def _forget_pending_resize(self, server_id: str) -> None:
        """Nova 34 keeps a note of each until its own `finish_resize` has run."""
        if not IS_NOVA_33:
            self._end_pending_dest_resize_task(server_id)
