"""Which volumes each server really has, for a worker that has lost track."""

import contextlib
from pathlib import Path

from nova_nested.agent.servers.volumes import VolumeAttachments
from nova_nested.agent.state.registry import Registry
from nova_nested.common.locks import Locks
from nova_nested.protocol import messages


class VolumeInventory:
    """Attaches and detaches volumes, and knows which of those changes were cut short.

    A server's record names a volume from the start of its attach to the end of its detach. A mark
    in its run folder covers both changes. That folder goes when the server stops, and the next
    start gives the server all that its record names.
    """

    def __init__(self, registry: Registry, attachments: VolumeAttachments) -> None:
        self._registry, self._attachments = registry, attachments
        self._changing = Locks()

    def of(self, server_id: str) -> tuple[str, ...]:
        with self._changing(server_id):
            return tuple(each.id for each in self._whole(server_id))

    def attach(self, server_id: str, volume: messages.Volume) -> None:
        with self._changing(server_id):
            if volume not in self._whole(server_id):
                mark = self._set_mark(server_id, volume.id)
                self._attachments.attach(server_id, volume)
                mark.unlink(missing_ok=True)

    def detach(self, server_id: str, volume_id: str) -> None:
        with self._changing(server_id):
            was_whole = any(each.id == volume_id for each in self._whole(server_id))
            mark = self._set_mark(server_id, volume_id)
            try:
                self._attachments.detach(server_id, volume_id)
            except Exception:
                # The guest has refused, and keeps the volume.
                if was_whole:
                    mark.unlink(missing_ok=True)
                raise
            mark.unlink(missing_ok=True)

    def _whole(self, server_id: str) -> list[messages.Volume]:
        attached = self._attachments.attached(server_id)
        return [each for each in attached if not self._mark(server_id, each.id).exists()]

    def _set_mark(self, server_id: str, volume_id: str) -> Path:
        mark = self._mark(server_id, volume_id)
        # A stopped server has no run folder, and only its record changes.
        with contextlib.suppress(FileNotFoundError):
            mark.touch()
        return mark

    def _mark(self, server_id: str, volume_id: str) -> Path:
        return self._registry.places(server_id).run_folder / f"changing.{volume_id}"
