"""Recording which of a host's containers have nothing to keep on their local disks."""

from collections.abc import Callable, Sequence
from typing import Any

from nova_nested.common import disposable
from nova_nested.compute.host.context import HostContext


def record(host: HostContext, servers: Sequence[Any], write: Callable[..., None]) -> bool:
    """Have `write` bring the host's record up to date. False if a busy server needs another look.

    A host speaks only of running containers. For the others, what it last said stands.
    """
    earlier, found, is_settled = host.record.disposable or frozenset(), set(), True
    for server in servers:
        mark = disposable.mark(server.uuid, server.image_ref, server.user_data)
        said = host.link.report.is_disposable(server.uuid)
        if said and server.task_state and mark not in earlier:
            # The host may still be speaking of the image or the settings that it had before.
            is_settled = False
        elif said or (said is None and mark in earlier):
            found.add(mark)
    if found != earlier:
        write(disposable=frozenset(found) or None)
    return is_settled
