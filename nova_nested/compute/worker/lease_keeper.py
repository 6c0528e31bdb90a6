"""Keeping a worker's row in the database alive, and with it the leases of all its hosts."""

import datetime
import threading
import time

from oslo_log import log

from nova_nested.common import watchdog
from nova_nested.compute.shared import Shared
from nova_nested.db import engine, leases

LOG = log.getLogger(__name__)


class LeaseKeeper:
    """Renews that row, which also tells the others about this worker's gateway."""

    def __init__(self, shared: Shared, worker_id: str, dog: watchdog.Watchdog) -> None:
        self._shared, self._id, self._dog = shared, worker_id, dog
        # A pool of its own, so that it never queues behind the hosts' work.
        self._database = engine.Database(shared.conf)
        self._lifetime: int = shared.conf.compute.lease_lifetime
        self._renewed_at = 0.0
        self._renewing = threading.Lock()
        self._has_resigned = False
        # When each gateway that is up came.
        self.gateways: dict[object, datetime.datetime] = {}
        self.peer_address: str | None = None

    def start(self) -> None:
        self._forget()
        self.renew()
        threading.Thread(target=self._renew_forever, daemon=True).start()

    def resign(self) -> None:
        with self._renewing:
            self._has_resigned = True
            self._forget()

    def problem(self) -> str | None:
        is_late = time.monotonic() - self._renewed_at > self._lifetime / 2
        return "The leases are not being renewed. Check the database." if is_late else None

    @engine.retry_on_deadlock
    def renew(self) -> None:
        self._dog.check()
        started = time.monotonic()
        with self._database.transaction() as connection:
            since = min(list(self.gateways.values()), default=None)
            leases.keep_alive(connection, self._id, self._lifetime, since, self.peer_address)
            self._shared.streams.peer_addresses = leases.peer_addresses(connection)
        self._dog.feed(started)
        self._renewed_at = started

    def _renew_forever(self) -> None:
        while True:
            time.sleep(min(self._lifetime / 10, 2))
            try:
                with self._renewing:
                    if not self._has_resigned:
                        self.renew()
            except Exception as error:
                LOG.warning("Cannot renew the leases: %s", error)

    def _forget(self) -> None:
        self._database.run(leases.forget_worker, self._id)
