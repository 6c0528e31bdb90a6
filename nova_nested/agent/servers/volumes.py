"""Attaching, detaching and extending the volumes of this host's servers."""

from msgspec.structs import replace

from nova_nested.agent.errors import AgentError
from nova_nested.agent.servers.lifecycle import Servers
from nova_nested.agent.state.registry import Registry
from nova_nested.agent.state.server import ServerRecord
from nova_nested.agent.volumes.sockets import VolumeSockets
from nova_nested.protocol import messages


class VolumeAttachments:
    """Repeatable attaches and detaches. A record names a volume while its guest may have it."""

    def __init__(self, registry: Registry, servers: Servers, sockets: VolumeSockets) -> None:
        self._registry, self._servers, self._sockets = registry, servers, sockets

    def attach(self, server_id: str, volume: messages.Volume) -> None:
        with self._registry.locked(server_id):
            record, places = self._registry.record(server_id), self._registry.places(server_id)
            runtime = self._servers.runtime(record.spec.runtime)
            others = [each for each in record.spec.volumes if each.id != volume.id]
            runtime.check_volumes(replace(record.spec, volumes=(*others, volume)))
            self._detach(server_id, volume.id)
            record = self._save(record, *others, volume)
            if process := self._registry.running(server_id):
                self._sockets.open(record, volume.id)
                try:
                    runtime.add_volume(record, places, process, volume)
                except BaseException:
                    self._detach(server_id, volume.id)
                    raise

    def detach(self, server_id: str, volume_id: str) -> None:
        with self._registry.locked(server_id):
            self._detach(server_id, volume_id)

    def attached(self, server_id: str) -> list[messages.Volume]:
        """The volumes in the server's record, less any that its running guest has given up."""
        with self._registry.locked(server_id):
            record, places = self._registry.record(server_id), self._registry.places(server_id)
            if not record.spec.volumes or not self._registry.running(server_id):
                return list(record.spec.volumes)
            runtime = self._servers.runtime(record.spec.runtime)
            return [each for each in record.spec.volumes if runtime.has_volume(places, each)]

    def extend(self, server_id: str, volume_id: str, size: int) -> None:
        with self._registry.locked(server_id):
            record, places = self._registry.record(server_id), self._registry.places(server_id)
            if (volume := _among(record, volume_id)) and self._registry.running(server_id):
                self._servers.runtime(record.spec.runtime).extend_volume(places, volume, size)

    def _detach(self, server_id: str, volume_id: str) -> None:
        record, places = self._registry.record(server_id), self._registry.places(server_id)
        if not (volume := _among(record, volume_id)):
            return
        if process := self._registry.running(server_id):
            if volume.slot == messages.ROOT_SLOT:
                raise AgentError("The volume is the server's root. Stop the server first.")
            self._servers.runtime(record.spec.runtime).remove_volume(places, process, volume)
        else:
            self._servers.runtime(record.spec.runtime).let_die(places, False)
        self._sockets.close(server_id, volume_id)
        self._save(record, *(each for each in record.spec.volumes if each != volume))

    def _save(self, record: ServerRecord, *volumes: messages.Volume) -> ServerRecord:
        return self._registry.save(record, spec=replace(record.spec, volumes=volumes))


def _among(record: ServerRecord, volume_id: str) -> messages.Volume | None:
    return next((each for each in record.spec.volumes if each.id == volume_id), None)
