"""Nova's resource tracker, with a lock for each host and claims that go by Nova's records."""

import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any

from nova.compute import resource_tracker

# The methods that pick a server's `Resource`s. Each takes a context and the server first.
CLAIMS = ("instance_claim", "rebuild_claim", "resize_claim")


class OwnLockTracker(resource_tracker.ResourceTracker):
    """Nova's tracker calls the conductor under one lock a process. This has one a host."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # Given a context and a server's ID: the identifiers that it cannot have, if it needs any.
        self.find_taken: Callable[[Any, str], set[str] | None] = lambda context, server_id: None
        lock = threading.Lock()
        for name, unlocked in locked_tracker_methods().items():
            method = functools.partial(unlocked, self)
            if name in CLAIMS:
                method = functools.partial(self._claim, method)
            setattr(self, name, _under(lock, method))

    def _claim(
        self, claim: Callable[..., Any], context: Any, instance: Any, *more: Any, **kw: Any
    ) -> Any:
        if (taken := self.find_taken(context, instance.uuid)) is None:
            return claim(context, instance, *more, **kw)
        (provider,) = self.driver.get_nodenames_by_uuid()
        self.assigned_resources.clear()
        for listed in self.provider_tree.data(provider).resources.values():
            self._add_assigned_resources([each for each in listed if each.identifier in taken])
        made = claim(context, instance, *more, **kw)
        # Nova saves a new server's resources only later, by when another claim may have begun.
        instance.save()
        return made

    def _check_resources(self, context: Any) -> None:
        """Check nothing. Nova would fail the first audit if one server's device is missing."""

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
