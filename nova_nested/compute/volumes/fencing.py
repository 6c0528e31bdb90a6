"""Making sure that other machines' exports of a volume are over, before it is exported anew.

No export ends by a timeout. Its worker says that it is over, or the storage shuts it out.
"""

from collections.abc import Callable, Collection
from typing import Protocol

from oslo_log import log

from nova_nested.compute.exceptions import Explained
from nova_nested.compute.volumes.backends import Backends
from nova_nested.db import engine, leases, records, volume_exports

LOG = log.getLogger(__name__)

_ATTEMPTS = 4


class Workers(Protocol):
    """Calls to another worker. Each returns whether that has answered."""

    def fence(self, worker_id: str, volume_ids: Collection[str]) -> bool:
        """Have it end its exports of these volumes, to whichever host."""

    def release(self, worker_id: str, volume_id: str, host_id: str) -> bool:
        """Have it end its export of a volume to one host."""


class Fencing:
    """Ends exports that this machine does not hold."""

    def __init__(
        self, database: engine.Database, worker_id: str, workers: Workers, backends: Backends
    ) -> None:
        self._database, self._id = database, worker_id
        self._workers, self._backends = workers, backends

    def fence(self, volume_id: str) -> None:
        """End every other machine's export of a volume, and remove all its rows."""
        ended = self._ask(lambda worker_id: self._workers.fence(worker_id, [volume_id]))
        for row in self._database.run(volume_exports.find, volume_id=volume_id):
            self._conclude(row, ended, None)

    def release(self, row: records.VolumeExport, secret: bytes | None = None) -> None:
        """End one export elsewhere. With a new secret its row becomes this worker's, or it goes."""

        def call(worker_id: str) -> bool:
            return self._workers.release(worker_id, row.volume_id, row.host_id)

        self._conclude(row, self._ask(call, only=row.worker_id), secret)

    def _ask(self, call: Callable[[str], bool], only: str | None = None) -> set[str]:
        """Call the live workers, and return those that answered.

        One whose lease has run out has restarted or stopped, and so starts no export that it had.
        """
        answered = {self._id}
        for _ in range(_ATTEMPTS):
            live = self._database.run(leases.live_workers)
            left = {each for each in live - answered if only in (None, each)}
            answered |= set(filter(call, left))
            if left <= answered:
                return answered
        raise Explained(text="A worker that may export the volume does not answer. Try again.")

    def _conclude(self, row: records.VolumeExport, ended: set[str], secret: bytes | None) -> None:
        own = {"volume_id": row.volume_id, "host_id": row.host_id, "secret": row.secret}
        # A holder that has only lost its lease may note a new NBD server between these steps.
        while found := self._database.run(volume_exports.find, **own):
            if (row := found[0]).worker_id not in ended and row.clients is not None:
                self._evict(row, row.clients)
            if secret is None:
                self._database.run(volume_exports.remove, row)
            else:
                taken = {"worker_id": self._id, "secret": secret.hex(), "clients": None}
                self._database.run(volume_exports.update, row, **taken)

    def _evict(self, row: records.VolumeExport, clients: Collection[records.StorageClient]) -> None:
        try:
            if not clients:
                raise OSError("its storage cannot shut a client out")
            for each in clients:
                self._backends.of({"driver_volume_type": each.kind}).evict(each)
        except Exception as error:
            LOG.error(
                "Cannot end the export of volume %(volume)s by worker %(worker)s, which is down: "
                "%(error)s. Start that worker. If its machine is off for good, run "
                "'nova-nested-manage worker retire %(worker)s'.",
                {"volume": row.volume_id, "worker": row.worker_id, "error": error},
            )
            raise Explained(
                text=f"Volume {row.volume_id} may still be open on a machine of the cloud whose "
                "worker is down. Try again when that is back, or ask the operator."
            ) from None
        LOG.warning("Storage has shut out worker %s's export of %s", row.worker_id, row.volume_id)
