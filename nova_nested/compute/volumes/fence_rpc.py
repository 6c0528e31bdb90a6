"""How a worker has the others end their exports of a volume."""

from collections.abc import Callable, Collection

import oslo_messaging
from oslo_config import cfg

from nova_nested.common import broker
from nova_nested.compute.exceptions import Explained
from nova_nested.db import engine, leases

_TOPIC = "nova-nested-volumes"
_TIMEOUT, _ATTEMPTS = 15, 4

Fence = Callable[[Collection[str]], None]


def client(conf: cfg.ConfigOpts, database: engine.Database, worker_id: str) -> Fence:
    workers = broker.client(conf, _TOPIC, timeout=_TIMEOUT, retry=1)

    def fence(volume_ids: Collection[str]) -> None:
        """Fence on the other workers. A silent one has no exports once its lease has run out."""
        done = {worker_id}
        for _ in range(_ATTEMPTS):
            with database.transaction() as connection:
                left = set(leases.peer_addresses(connection)) - done
            for other in left:
                try:
                    workers.prepare(server=other).call({}, "fence", volume_ids=list(volume_ids))
                except oslo_messaging.MessagingException:
                    continue
                done.add(other)
            if left <= done:
                return
        raise Explained(text="A worker that may export the volume does not answer. Try again.")

    return fence


def listen(conf: cfg.ConfigOpts, worker_id: str, fence: Fence) -> None:
    broker.serve(conf, _TOPIC, worker_id, broker.endpoint(fence=fence))
