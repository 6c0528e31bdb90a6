"""The real API on a real database, behind a fake Keystone and in front of a fake Nova."""

import json
import types
from pathlib import Path

import msgspec
import webob

from nova_nested.api import app
from nova_nested.api.call import Backends
from nova_nested.cloud import rest
from nova_nested.cmd import manage
from nova_nested.protocol import messages
from tests.unit import samples

POOL = {"flavor_id": "1", "image_id": samples.an_id(1), "network_id": samples.an_id(1)}
INVITED = "c" * 32


class FakeNova:
    def __init__(self):
        self.servers = {}

    def add(self, number, **fields):
        usual = {"status": "ACTIVE", "tenant_id": samples.OWNER, "name": f"server-{number}"}
        size = {"flavor": {"vcpus": 2, "ram": 2048, "disk": 20}, "image": {"id": "image"}}
        place = {"OS-EXT-SRV-ATTR:host": fields.pop("host", "compute-1")}
        server = {"id": samples.an_id(number), **usual, **size, **place, **fields}
        self.servers[server["id"]] = server
        return server["id"]

    def get(self, path, kind, host=None, **query):
        if path == "/servers/detail":
            found = [s for s in self.servers.values() if s["OS-EXT-SRV-ATTR:host"] == host]
            return msgspec.convert({"servers": found}, kind)
        if path == "/os-migrations":
            return {"migrations": []}
        if server := self.servers.get(path.removeprefix("/servers/")):
            return msgspec.convert({"server": server}, kind)
        raise rest.NotFound(response=types.SimpleNamespace(content=b'{"itemNotFound": {}}'))


class FakePlacement:
    def get(self, path, kind):
        return {"allocations": {}, "usages": {}}


class FakeKeystone:
    def send(self, method, path, body=None, **options):
        if path.startswith("/projects/"):
            return {"project": {"id": path.removeprefix("/projects/"), "name": "a-project"}}
        return {"trust": {"id": "trust"}}


class Api:
    def __init__(self, conf, database, cloud=None, measure=lambda *_: {}):
        if not Path(conf.pki.authority_file).exists():
            manage.create_authority(conf)
        self.nova = FakeNova()
        self.wakes, self.events = [], []
        backends = Backends(
            conf,
            database,
            cloud
            or types.SimpleNamespace(
                nova=self.nova,
                placement=FakePlacement(),
                keystone=FakeKeystone(),
                user_id="service",
            ),
            app.enforcer(conf),
            lambda: self.wakes.append(None),
            lambda event, payload: self.events.append(event),
            lambda worker_id, *_: messages.Ticket(worker_id, bytes(messages.SECRET_BYTES)),
            measure,
        )
        self.application = app.assemble(backends, lambda inner: inner)

    def __call__(self, line, body=None, project=samples.OWNER, roles="member,reader", **headers):
        method, path = line.split(" ", 1)
        identity = {"X-Identity-Status": "Confirmed", "X-User-Id": "someone", "X-Roles": roles}
        request = webob.Request.blank(
            path, method=method, headers={**identity, "X-Project-Id": project}
        )
        if body is not None:
            request.content_type = "application/json"
            request.body = body if isinstance(body, bytes) else json.dumps(body).encode()
        request.headers.update({name.replace("_", "-"): value for name, value in headers.items()})
        return request.get_response(self.application)

    def ok(self, *arguments, **options):
        response = self(*arguments, **options)
        assert response.status_int < 300, response.text
        return response.json if response.body else None

    def refused(self, status, *arguments, **options):
        response = self(*arguments, **options)
        assert response.status_int == status, response.text
        return response.json["errors"][0]["detail"]

    def zone(self, name="edge", **options):
        return self.ok("POST /v1/zones", {"name": name}, **options)["id"]

    def host(self, zone_id, **fields):
        return self.ok("POST /v1/hosts", {"zone_id": zone_id, **(fields or {"name": "web"})})

    def one_of_each(self, name):
        """IDs for a route's path. The zone is empty, so that it can be deleted."""
        host = self.host(self.zone(f"full-{name}"), name=name)
        pool = self.ok("POST /v1/pools", {"name": name, "zone_id": host["zone_id"], **POOL})
        zone_id = self.zone(name)
        self.ok(f"POST /v1/zones/{zone_id}/members", {"project_id": INVITED})
        ids = {"zone_id": zone_id, "host_id": host["id"], "pool_id": pool["id"]}
        return {"project_id": samples.OWNER, "invited": INVITED, **ids}
