"""The worker's row in the database, whose lease is that of all its hosts."""

import datetime
import threading

from nova_nested.common.lease import Lease, Watchdog
from nova_nested.compute.host.shared import Shared
from nova_nested.db import engine, leases


class LeaseKeeper:
    """Keeps the worker's row alive, which also tells the others about this worker's gateway."""

    def __init__(self, shared: Shared, worker_id: str, dog: Watchdog) -> None:
        self._shared, self._id = shared, worker_id
        # A pool of its own, so that it never queues behind the hosts' work.
        self._database = engine.Database(shared.conf)
        self._lifetime: int = shared.conf.compute.lease_lifetime
        self._writing = threading.Lock()
        self._has_resigned = False
        self.lease = Lease(self._extend, self._lifetime, dog)
        # When each gateway that is up came.
        self.gateways: dict[object, datetime.datetime] = {}
        self.peer_address: str | None = None

    def start(self) -> None:
        self._database.run(leases.forget_worker, self._id)
        self.lease.renew()
        self.lease.keep()

    def resign(self) -> None:
        with self._writing:
            self._has_resigned = True
            self._database.run(leases.forget_worker, self._id)

    @engine.retry_on_deadlock
    def _extend(self) -> bool:
        with self._writing:
            if self._has_resigned:
                return False
            with self._database.transaction() as connection:
                since = min(list(self.gateways.values()), default=None)
                leases.keep_alive(connection, self._id, self._lifetime, since, self.peer_address)
                self._shared.streams.peer_addresses = leases.peer_addresses(connection)
                gateways = leases.gateway_addresses(connection)
            self._shared.grants.note_gateways(self._id, gateways)
            return True
