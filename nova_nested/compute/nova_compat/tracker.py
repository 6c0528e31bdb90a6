"""Nova's resource tracker, with a lock for each host."""

import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any

from nova.compute import resource_tracker


class OwnLockTracker(resource_tracker.ResourceTracker):
    """Nova's tracker calls the conductor under one lock a process. This has one a host."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        lock = threading.Lock()
        for name, unlocked in locked_tracker_methods().items():
            setattr(self, name, _under(lock, functools.partial(unlocked, self)))

    def delete_allocation_for_evacuated_instance(
        self, context: Any, instance: Any, node: str, node_type: str = "source"
    ) -> None:
        """Free an evacuation's allocation, but not after a rebuild that failed in place."""
        if instance.host != self.host:
            super().delete_allocation_for_evacuated_instance(context, instance, node, node_type)


@functools.cache
def locked_tracker_methods() -> dict[str, Callable[..., Any]]:
    return {
        name: method.__wrapped__
        for name, method in vars(resource_tracker.ResourceTracker).items()
        if inspect.isfunction(method)
        and hasattr(method, "__wrapped__")
        and inspect.getclosurevars(method).nonlocals.get("name")
        == resource_tracker.COMPUTE_RESOURCE_SEMAPHORE
    }


def _under(lock: threading.Lock, function: Callable[..., Any]) -> Callable[..., Any]:
    def locked(*args: Any, **kwargs: Any) -> Any:
        with lock:
            return function(*args, **kwargs)

    return locked
