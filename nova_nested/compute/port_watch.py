"""Noticing changes to children's ports and security groups, for all of a worker's hosts at once."""

import time
from collections.abc import Sequence

from oslo_log import log

from nova_nested.compute import worker as workers
from nova_nested.compute.shared import Shared
from nova_nested.db import plugs
from nova_nested.wiring import snapshot

LOG = log.getLogger(__name__)

# By the IDs of host and server.
_Look = dict[tuple[str, str], Sequence[snapshot.Seen]]


def watch_forever(shared: Shared, worker: workers.Worker) -> None:
    """Only flags servers. Each host's steward acts, so a slow host delays no other."""
    before: _Look = {}
    while True:
        time.sleep(shared.conf.network.poll_interval)
        try:
            now = _look(shared, worker.id)
        except Exception as error:
            LOG.warning("Cannot read the ports: %s", error)
            continue
        for host_id, server_id in before.keys() | now.keys():
            seen, steward = now.get((host_id, server_id), ()), worker.steward_of(host_id)
            has_changed = seen != before.get((host_id, server_id))
            if has_changed and steward and steward.ports.notice(server_id, seen):
                steward.wake()
        before = now


def _look(shared: Shared, worker_id: str) -> _Look:
    with shared.database.transaction() as connection:
        journal = plugs.of_worker(connection, worker_id)
    taken = snapshot.Snapshot.take(shared.cloud, shared.database, shared.wirings, journal)
    return {(seen[0].plug.host_id, server_id): seen for server_id, seen in taken.servers.items()}
