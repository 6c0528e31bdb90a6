"""What backups need of Glance and Cinder, on top of those fakes. A token is a project's ID."""

import contextlib
import io
import json

import webob
import webob.dec

from nova_nested.cloud import rest
from tests.inprocess import cinder as fake_cinder

_OWN_FIELDS = ("name", "disk_format", "container_format", "min_ram", "min_disk", "visibility")


class Storage:
    """Cinder does its work at once. A volume's data is a text, which copies of it inherit."""

    def __init__(self, world, patch):
        services = self._services = world.services
        self.cinder, self.guests = fake_cinder.install(world, patch)
        self.glance = services.glance
        # By (method, kind of resource): the status with which such requests are refused.
        self.refusals = {}
        # By the same: what happens once, after such a request has been carried out.
        self.after = {}
        self.loses_uploads = False
        services._applications |= {"storage": self._cinder, "images": self._glance}
        world.cloud.cinder = rest.Service(services.client("storage/v3"))
        world.cloud.glance = rest.Service(services.client("images"))
        world.cloud.by_trust = self._by_trust

    def images_of(self, project_id):
        return [each for each in self.glance.images.values() if each.get("owner") == project_id]

    def _by_trust(self, trust_id):
        nova = self._services._nova_by_trust(trust_id)
        token = self._services.keystone.trusts[trust_id]
        clients = (
            self._services.client(each, token=token) for each in ("images", "storage/v3", "neutron")
        )
        glance, cinder, neutron = map(rest.Service, clients)
        send = neutron.send

        def send_as_owner(method, path, body):
            return send(
                method, path, {"port": body["port"] | {"project_id": token, "tenant_id": token}}
            )

        neutron.send = send_as_owner
        return rest.Trustor(nova, glance, cinder, neutron)

    def _serve(self, request, kind, work):
        if status := self.refusals.get((request.method, kind)):
            return webob.Response(status=status, json={"fault": {"message": "Quota exceeded"}})
        answer = work()
        self.after.pop((request.method, kind), lambda: None)()
        return answer if isinstance(answer, webob.Response) else webob.Response(json=answer or {})

    @webob.dec.wsgify
    def _glance(self, request):
        image_id = (*request.path_info.split("/")[3:], None)[0]
        if image_id and image_id not in self.glance.images:
            return webob.Response(status=404)
        return self._serve(request, "images", lambda: self._images(request, image_id))

    def _images(self, request, image_id):
        if request.method == "POST":
            return self._new_image(request, request.json)
        if request.method == "PUT":
            return self.glance.update(None, image_id, {}, request.body_file)
        if request.method == "DELETE":
            return self.glance.delete(None, image_id)
        # As a service does that drops its filters.
        return (
            self._shown(image_id)
            if image_id
            else {"images": list(map(self._shown, self.glance.images))}
        )

    def _new_image(self, request, fields):
        own = {name: value for name, value in fields.items() if name in _OWN_FIELDS}
        properties = {name: value for name, value in fields.items() if name not in own}
        own |= {"owner": request.headers["X-Auth-Token"], "is_public": False}
        return self._shown(self.glance.create(None, own | {"properties": properties})["id"])

    def _shown(self, image_id):
        image = self.glance.images[image_id]
        shown = {name: image.get(name) for name in ("id", "name", "status", "owner", "size")}
        return {"visibility": image.get("visibility", "public"), **image["properties"], **shown}

    @webob.dec.wsgify
    def _cinder(self, request):
        kind, item_id, action = (*request.path_info.split("/")[2:], None, None)[:3]
        with contextlib.suppress(KeyError):
            work = {
                ("GET", "volumes", "detail"): lambda: {"volumes": [*self.cinder.volumes.values()]},
                ("GET", "snapshots", None): lambda: {
                    "snapshots": [*self.cinder.snapshots.values()]
                },
                ("POST", "volumes", None): lambda: self._new_volume(request.json["volume"]),
                ("POST", "snapshots", None): lambda: self._new_snapshot(request.json["snapshot"]),
                ("POST", "volumes", "action"): lambda: self._act(request, item_id),
                ("DELETE", "volumes", "metadata"): lambda: self._drop_property(request, item_id),
                ("DELETE", kind, item_id): lambda: self._delete(kind, item_id),
            }[request.method, kind, action or item_id]
            return lambda *more: self._serve(request, action or kind, work)(*more)
        return self.cinder

    def _new_snapshot(self, asked):
        made = self.cinder.snapshots[self.cinder.snapshot(asked["volume_id"])]
        made |= {"name": asked["name"], "data": self.cinder.volumes[asked["volume_id"]].get("data")}
        return {"snapshot": made}

    def _new_volume(self, asked):
        if "snapshot_id" in asked:
            data = self.cinder.snapshots[asked["snapshot_id"]]["data"]
        else:
            data = json.loads(self.glance.data[asked["imageRef"]])
        return {"volume": self.cinder.volumes[self.cinder.new(**asked, data=data)]}

    def _act(self, request, volume_id):
        ((action, asked),), volume = request.json.items(), self.cinder.volumes[volume_id]
        if action == "os-unset_image_metadata":
            del volume["volume_image_metadata"][asked["key"]]
            return None
        inherited = {**volume.get("volume_image_metadata", {}), "name": asked["image_name"]}
        inherited.pop("image_id", None)
        image_id = self._new_image(request, inherited | {"visibility": asked["visibility"]})["id"]
        self.glance.update(None, image_id, {}, io.BytesIO(json.dumps(volume.get("data")).encode()))
        if self.loses_uploads:
            self.glance.delete(None, image_id)
        return {action: {"image_id": image_id}}

    def _drop_property(self, request, volume_id):
        del self.cinder.volumes[volume_id]["metadata"][request.path_info.rpartition("/")[2]]

    def _delete(self, kind, item_id):
        del getattr(self.cinder, kind)[item_id]
