"""Showing that servers' networks or volumes are stalled, on the servers and on their host."""

import threading
from collections.abc import Mapping

from nova import context as nova_context

from nova_nested.compute.host import events, nova_records
from nova_nested.compute.host.shared import Shared
from nova_nested.db import leases, records

_NAMED_AT_MOST = 5


class Stalls:
    """The stalls of one host's servers. The host's record loses them with the worker's lease."""

    def __init__(self, shared: Shared, lease: leases.Lease, incidents: events.Incidents) -> None:
        self._shared, self._lease, self._incidents = shared, lease, incidents
        self._lock = threading.Lock()
        self._recorded: dict[records.StallKind, records.Stall] = {}
        # By server ID, whether its events have the stall. One that repeats soon is not shown.
        self._is_shown: dict[records.StallKind, dict[str, bool]] = {}

    def note(self, kind: records.StallKind, causes: Mapping[str, str]) -> None:
        """Take all the servers that have this kind of stall now, each with a sentence on why.

        Only a change costs anything. If this raises, the next call does what is left.
        """
        with self._lock:
            self._record(kind, causes)
            self._show(kind, causes)

    def _record(self, kind: records.StallKind, causes: Mapping[str, str]) -> None:
        stalls = {each: stall for each, stall in self._recorded.items() if each is not kind}
        if named := tuple(sorted(causes)[:_NAMED_AT_MOST]):
            stalls[kind] = records.Stall(kind=kind, servers=named, cause=causes[named[0]])
        if stalls != self._recorded:
            self._shared.database.run(
                leases.write, self._lease, stalls=tuple(stalls.values()) or None
            )
            self._recorded = stalls
            self._shared.wake_controller()

    def _show(self, kind: records.StallKind, causes: Mapping[str, str]) -> None:
        is_shown = self._is_shown.setdefault(kind, {})
        changed = causes.keys() ^ is_shown.keys()
        servers = nova_records.servers(nova_context.get_admin_context(), changed)
        for server_id in changed:
            server = servers.get(server_id)
            if server_id in causes:
                text = f"The server's {kind} is stalled. {causes[server_id]}"
                is_shown[server_id] = bool(server) and self._incidents.show(
                    server, f"{kind}-stalled", text
                )
            elif is_shown.pop(server_id) and server and not server.deleted:
                events.add_action(server, f"{kind}-stall-over", None)
