"""Noticing changes to children's ports and security groups, for all of a worker's hosts at once."""

import time

from oslo_log import log

from nova_nested.compute import worker as workers
from nova_nested.compute.shared import Shared
from nova_nested.db import plugs
from nova_nested.wiring import snapshot

LOG = log.getLogger(__name__)


def watch_forever(shared: Shared, worker: workers.Worker) -> None:
    """Only flags servers. Each host's steward acts, so a slow host delays no other."""
    before: dict[tuple[str, str], object] = {}
    while True:
        time.sleep(shared.conf.network.poll_interval)
        try:
            now = _look(shared, worker.id)
        except Exception as error:
            LOG.warning("Cannot read the ports: %s", error)
            continue
        for host_id, server_id in before.keys() | now.keys():
            has_changed = before.get((host_id, server_id)) != now.get((host_id, server_id))
            if has_changed and (steward := worker.steward_of(host_id)):
                steward.ports.stale.add(server_id)
                steward.wake()
        before = now


def _look(shared: Shared, worker_id: str) -> dict[tuple[str, str], object]:
    with shared.database.transaction() as connection:
        journal = plugs.of_worker(connection, worker_id)
    taken = snapshot.Snapshot.take(shared.cloud, shared.database, shared.wirings, journal)
    return {
        (seen[0].plug.host_id, server_id): hash(
            tuple((each.told, each.port.status, each.port.revision_number) for each in seen)
        )
        for server_id, seen in taken.servers.items()
    }
