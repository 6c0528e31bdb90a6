"""A fake Cinder, with the states and the copying of metadata that the real one has."""

import collections
import types
import uuid

import webob
import webob.dec

from nova_nested.cloud import rest
from tests.inprocess import machine
from tests.unit import samples

_VERSIONS = {"versions": [{"id": "v3.0", "min_version": "3.0", "version": "3.71", "links": []}]}
# Of a volume, by the furthest of its attachments.
_STATUSES = {"attached": "in-use", "attaching": "attaching", "reserved": "reserved"}


class Refusal(Exception):
    pass


class Cinder:
    def __init__(self, glance):
        self._glance = glance
        self.volumes, self.snapshots, self.backups, self.attachments = {}, {}, {}, {}
        self.is_down, self.paths = False, []
        # By (method, kind of resource): what happens once, after such a request.
        self.after = {}

    def new(self, mount=None, **fields):
        """A clone gets the image metadata of its source, and none of its properties."""
        volume = {"id": str(uuid.uuid4()), "status": "available", "size": 1, "name": "volume"}
        volume |= {"os-vol-tenant-attr:tenant_id": samples.OWNER, "bootable": "true"}
        volume |= dict.fromkeys(("snapshot_id", "description", "volume_type", "created_at"))
        volume |= {
            "availability_zone": "nova",
            "metadata": {"nested:mount": mount} if mount else {},
        }
        volume |= {name: value for name, value in fields.items() if value}
        source_id = fields.get("source_volid")
        if snapshot_id := fields.get("snapshot_id"):
            source_id = self.snapshots[snapshot_id]["volume_id"]
        if copied := self.volumes.get(source_id, {}).get("volume_image_metadata"):
            volume["volume_image_metadata"] = dict(copied)
        if image_id := fields.get("imageRef"):
            properties = self._glance.images[image_id]["properties"]
            volume["volume_image_metadata"] = {"image_id": image_id, **properties}
        self.volumes[volume["id"]] = volume
        return volume["id"]

    def snapshot(self, volume_id, **metadata):
        made = {"id": str(uuid.uuid4()), "volume_id": volume_id, "metadata": metadata, "size": 1}
        made |= {"status": "available", **dict.fromkeys(("name", "description", "created_at"))}
        self.snapshots[made["id"]] = made
        return made["id"]

    def status(self, volume_id):
        return self.volumes[volume_id]["status"]

    def of(self, volume_id):
        return [each for each in self.attachments.values() if each["volume_id"] == volume_id]

    def detach(self, attachment_id):
        volume_id = self.attachments.pop(attachment_id)["volume_id"]
        left = min((each["status"] for each in self.of(volume_id)), default=None)
        self.volumes[volume_id]["status"] = _STATUSES.get(left, "available")

    @webob.dec.wsgify
    def __call__(self, request):
        self.paths.append(request.path_qs)
        if self.is_down:
            return webob.Response(status=503)
        kind, item_id, action = (*request.path_info.split("/")[2:], None, None, None)[:3]
        if kind is None:
            return webob.Response(json=_VERSIONS)
        if item_id and item_id not in getattr(self, kind):
            return webob.Response(status=404, json={"itemNotFound": {"message": "", "code": 404}})
        try:
            if request.method == "GET" and item_id:
                answer = {kind[:-1]: self._shown(kind, item_id)}
            else:
                answer = getattr(self, f"_{kind}")(request, item_id, action)
        except Refusal as refusal:
            return webob.Response(status=400, json={"badRequest": {"message": str(refusal)}})
        self.after.pop((request.method, kind), lambda: None)()
        return webob.Response(json=answer or {})

    def _shown(self, kind, item_id):
        shown = dict(getattr(self, kind)[item_id])
        if kind == "volumes":
            attached = (each for each in self.of(item_id) if each["status"] == "attached")
            shown["attachments"] = [
                {"server_id": each["instance"], "attachment_id": each["id"]} for each in attached
            ]
        return shown

    def _volumes(self, request, volume_id, action):
        if volume_id is None:
            return {"volume": self._shown("volumes", self.new(**request.json["volume"]))}
        volume = self.volumes[volume_id]
        if action == "metadata":
            volume["metadata"] |= request.json["metadata"]
        elif "os-begin_detaching" in request.json:
            if volume["status"] != "in-use":
                raise Refusal("Volume status must be 'in-use'")
            volume["status"] = "detaching"
        elif "os-roll_detaching" in request.json and volume["status"] == "detaching":
            volume["status"] = "in-use"
        return None

    def _attachments(self, request, attachment_id, action):
        if request.method == "GET":
            wanted = request.GET["instance_id"]
            return {
                "attachments": [a for a in self.attachments.values() if a["instance"] == wanted]
            }
        if request.method == "DELETE":
            self.detach(attachment_id)
            return {"attachments": []}
        if attachment_id is None:
            return {"attachment": self._reserve(request.json["attachment"])}
        attachment = self.attachments[attachment_id]
        attachment["status"] = "attached" if action else "attaching"
        attachment["connection_info"] = {"driver_volume_type": "rbd", "name": "pool/volume"}
        attachment["connection_info"] |= {"hosts": [], "ports": []}
        self.volumes[attachment["volume_id"]]["status"] = _STATUSES[attachment["status"]]
        return {"attachment": attachment}

    def _reserve(self, asked):
        volume_id, server_id = asked["volume_uuid"], asked["instance_uuid"]
        is_same_server = any(each["instance"] == server_id for each in self.of(volume_id))
        if self.status(volume_id) == "available":
            self.volumes[volume_id]["status"] = "reserved"
        elif self.status(volume_id) not in ("in-use", "reserved") or not is_same_server:
            raise Refusal("Volume status must be available to reserve")
        made = {"id": str(uuid.uuid4()), "volume_id": volume_id, "instance": server_id}
        self.attachments[made["id"]] = made | {"status": "reserved", "connection_info": {}}
        return self.attachments[made["id"]]


def install(world, patch):
    """Enable volumes in a world. Exports and guests' mounts are fakes, and carry no data."""
    cinder, services = Cinder(world.services.glance), world.services
    services._applications["cinder"] = cinder
    client = services.client("cinder/v3")
    world.cloud.cinder = rest.Service(client)
    patch.setattr("nova.volume.cinder._get_auth", lambda _: client.session.auth)
    patch.setattr("nova.volume.cinder._check_microversion", lambda _, __, version: version)
    patch.setattr("nova.service_auth.get_service_auth_session", lambda _: client.session)

    # The volumes that each server's guest has mounted, and those that it will not let go of.
    guests = types.SimpleNamespace(mounts=collections.defaultdict(dict), busy=set())

    def add(runtime, record, places, process, volume):
        guests.mounts[places.server_id][volume.id] = volume.mount

    def remove(runtime, places, process, volume):
        if volume.id in guests.busy:
            raise machine.AgentError("The volume is in use.")
        guests.mounts[places.server_id].pop(volume.id, None)

    def has(runtime, places, volume):
        return volume.id in guests.mounts[places.server_id]

    def prepare(runtime, record, places, usual=machine.FakeRuntime.prepare):
        guests.mounts[places.server_id] = {each.id: each.mount for each in record.spec.volumes}
        return usual(runtime, record, places)

    # Nova's fake image service has no route that shows an image as Glance's API does.
    patch.setattr(world.cloud.glance, "get", lambda path, _: _image(services.glance, path))
    for name, method in (("add_volume", add), ("remove_volume", remove), ("prepare", prepare)):
        patch.setattr(machine.FakeRuntime, name, method)
    patch.setattr(machine.FakeRuntime, "has_volume", has)
    patch.setattr(machine.FakeRuntime, "check_volumes", lambda *_: None)
    for name in (
        "agent.volumes.sockets.VolumeSockets.open",
        "compute.volumes.volume_streams.VolumeStreams.serve",
    ):
        patch.setattr(f"nova_nested.{name}", lambda *_, **__: None)
    patch.setattr("nova_nested.compute.volumes.export.Export._start", lambda _: [])
    return cinder, guests


def _image(glance, path):
    if not (image := glance.images.get(path.rpartition("/")[2])):
        raise rest.NotFound
    return {"visibility": "public", **image["properties"]}
