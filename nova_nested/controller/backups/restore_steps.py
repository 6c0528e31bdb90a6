"""Carrying out each restore: its volumes and ports first, and then the server."""

import datetime
from typing import Any

from msgspec.structs import replace

from nova_nested.cloud import cinder, keystone, neutron, rest, servers
from nova_nested.common import notify
from nova_nested.common.exceptions import StepFailed
from nova_nested.controller.backups import notifications, restore_plan
from nova_nested.db import backups, engine, records, restores
from nova_nested.db.backup_manifest import Manifest
from nova_nested.db.restores import Restore, Status
from nova_nested.sandbox import text

_LONGEST = datetime.timedelta(hours=12)


class RestoreSteps:
    """Each step starts from what the cloud has now, and so is safe to interrupt and to repeat."""

    def __init__(
        self, database: engine.Database, cloud: rest.Cloud, announce: notify.Notify
    ) -> None:
        self._database, self._cloud, self._notify = database, cloud, announce

    def advance(self, restore: Restore) -> None:
        with self._database.transaction() as connection:
            if not (backup := backups.get(connection, restore.backup_id)):
                return
            manifest = backups.manifest(connection, backup.id)
        if not restore.server_id:
            for found in servers.tagged(self._cloud, restore.project_id, restore.tag)[:1]:
                restore = self._update(restore, server_id=found.id)
        if restore.status is Status.RESTORING:
            try:
                restore = self._take_step(restore, backup, manifest)
            except StepFailed as error:
                restore = self._update(restore, status=Status.ERROR, reason=str(error))
        if restore.status is Status.RESTORING:
            return
        volumes = [v for e in backup.parts if e.volume_id for v in self._volumes(restore, e)]
        if restore.server_id:
            # They are the user's now. Not even an older copy of our database may remove them.
            for each in volumes:
                cinder.drop_property(self._cloud, each.id, restores.VOLUME_PROPERTY)
        elif not self._remove_parts(restore, volumes, manifest):
            return
        keystone.revoke_trust(self._cloud, restore.trust_id)
        self._update(restore, is_settled=True)
        self._notify("restore.status", notifications.payload(restore))

    def _take_step(self, restore: Restore, backup: backups.Backup, manifest: Manifest) -> Restore:
        if restore.server_id:
            return self._follow(restore, restore.server_id)
        if records.now() - restore.created_at > _LONGEST:
            raise StepFailed("Cinder did not finish the volumes. Tell the operator.")
        volume_ids = {
            each.slot: self._ready_volume(restore, manifest, each)
            for each in backup.parts
            if each.volume_id
        }
        ready = {slot: volume_id for slot, volume_id in volume_ids.items() if volume_id}
        if len(ready) < len(volume_ids):
            return restore
        port_ids = [self._port(restore, each) for each in restore_plan.own_ports(restore, manifest)]
        server = restore_plan.server(restore, backup, manifest, ready, port_ids)
        with keystone.acting(self._cloud, restore.trust_id) as owner:
            made = owner.nova.send(
                "POST", "/servers", {"server": server}, microversion=restore_plan.NOVA_VERSION
            )
        return self._update(restore, server_id=made["server"]["id"])

    def _follow(self, restore: Restore, server_id: str) -> Restore:
        if not (server := servers.get(self._cloud, server_id)):
            raise StepFailed("The new server has been deleted.")
        if server.status == "ERROR":
            raise StepFailed(
                f"The new server failed: {text.clean(server.fault.get('message'), 300).rstrip('.')}"
                f". Delete server {server_id} and its volumes, and restore again."
            )
        is_built = server.status not in ("BUILD", "UNKNOWN")
        return self._update(restore, status=Status.DONE) if is_built else restore

    def _ready_volume(self, restore: Restore, manifest: Manifest, part: backups.Part) -> str | None:
        """The ID of the part's new volume, once that is ready."""
        if not (found := self._volumes(restore, part)):
            with keystone.acting(self._cloud, restore.trust_id) as owner:
                cinder.create_volume(owner, restore_plan.volume(restore, manifest, part))
            return None
        if found[0].status in ("creating", "downloading"):
            return None
        if found[0].status != "available":
            raise StepFailed(
                f"Cinder could not make a volume of image {part.image_id}. "
                "See 'openstack volume message list'."
            )
        # Once the backup has expired, its image would be taken for another project's.
        if "image_id" in cinder.volume(self._cloud, found[0].id).volume_image_metadata:
            cinder.drop_image_property(self._cloud, found[0].id, "image_id")
        return found[0].id

    def _port(self, restore: Restore, wanted: dict[str, object]) -> str:
        if found := self._port_ids(restore, wanted):
            return found[0]
        with keystone.acting(self._cloud, restore.trust_id) as owner:
            return str(owner.neutron.send("POST", "/v2.0/ports", {"port": wanted})["port"]["id"])

    def _remove_parts(
        self, restore: Restore, volumes: list[cinder.Volume], manifest: Manifest
    ) -> bool:
        """Remove what a failed restore has made and nobody uses. False while more is to come."""
        for volume in (each for each in volumes if each.status in ("available", "error")):
            cinder.delete_volume(self._cloud, volume.id)
        for wanted in restore_plan.own_ports(restore, manifest):
            for port_id in self._port_ids(restore, wanted):
                neutron.delete(self._cloud, neutron.Port, port_id)
        return all(each.status not in ("creating", "downloading") for each in volumes)

    def _volumes(self, restore: Restore, part: backups.Part) -> list[cinder.Volume]:
        mark = restore_plan.mark(restore, part.slot)
        return cinder.volumes_with(self._cloud, restore.project_id, restores.VOLUME_PROPERTY, mark)

    def _port_ids(self, restore: Restore, wanted: dict[str, object]) -> list[str]:
        query = {"project_id": restore.project_id, "description": wanted["description"]}
        listed = self._cloud.neutron.get("/v2.0/ports", dict[str, Any], None, **query)["ports"]
        # Neutron may be set to drop a filter that it does not know.
        return [e["id"] for e in listed if query.items() <= e.items() and not e["device_id"]]

    def _update(self, restore: Restore, **values: object) -> Restore:
        self._database.run(restores.update, restore.id, **values)
        return replace(restore, **values)
