"""Letting the first server of an affinity group leave a host that is being emptied."""

import contextlib
from collections.abc import Iterator
from typing import Any

from nova import exception, objects

from nova_nested.compute.host.context import HostContext


@contextlib.contextmanager
def first_may_leave(host: HostContext, context: Any, server: Any) -> Iterator[None]:
    """Around Nova's check of a server group on a destination. The rest of the group follows."""
    try:
        yield
    except exception.GroupAffinityViolation:
        source = host.read_record(server.host) if server.host else None
        if source is None or not source.is_being_emptied:
            raise
        group = objects.InstanceGroup.get_by_instance_uuid(context, server.uuid)
        if group.policy != "affinity" or set(group.get_hosts()) != {server.host}:
            raise
