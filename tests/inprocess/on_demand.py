"""A zone whose pools start with no hosts. Their parents run in the zone below."""

import datetime

from nova_nested.common import pki
from nova_nested.controller import plan
from nova_nested.db import hosts, records
from nova_nested.protocol.messages import Size
from tests.inprocess import fakes, machine, scenes
from tests.unit import samples

NEWEST = {"OpenStack_API_Version": "nested-compute latest"}
# A host of each has room for two, or for five, servers of the flavor `child`.
PARENTS = {"parent": Size(1, 512, 4), "big-parent": Size(2, 1024, 8)}


class Zone:
    def __init__(self, stage, world, patch=None):
        self.world, self._folder, self._patch = world, stage.folder / "hosts", patch
        self.below = world.api.ok("GET /v1/zones?name=edge")["zones"][0]
        if patch:
            patch.setattr(plan, "SETTLING_TIME", datetime.timedelta())

    def call(self, line, body=None, **options):
        return self.world.api.ok(line, body, X_Auth_Token=samples.OWNER, **NEWEST | options)

    def add_pool(self, name="pool", **fields):
        usual = {"zone_id": self.world.zone["id"], "name": name, "flavor_id": "parent"}
        usual |= {"image_id": self.world.services.glance.container, "network_id": fakes.NETWORK}
        usual |= {"availability_zone": self.below["availability_zone"], "min_size": 0}
        self.call("POST /v1/pools", usual | {"max_size": 2} | fields)
        self.until(lambda: self.pool(name)["status"] == "READY")
        self.step()

    def pool(self, name="pool"):
        return next(iter(self.call(f"GET /v1/pools?name={name}")["pools"]), None)

    def set(self, **changes):
        self.call(f"PATCH /v1/pools/{self.pool()['id']}", changes)

    def trouble(self):
        return " ".join(each["message"] for each in self.pool()["conditions"] if not each["status"])

    def hosts(self):
        return self.call(f"GET /v1/hosts?zone_id={self.world.zone['id']}")["hosts"]

    def records(self):
        return self.world.database.run(hosts.find, zone_id=self.world.zone["id"], dormant=None)

    def parents(self):
        listed = self.world.admin.get("/servers/detail?all_tenants=1").json()["servers"]
        return [each for each in listed if each["tags"]]

    def create(self, **fields):
        server_id = self.world.request_server(**{"flavorRef": "child"} | fields)
        self.world.broker.deliver()
        return server_id

    def fault(self, server_id):
        shown = self.world.show(server_id)
        assert shown["status"] == "ERROR"
        return shown["fault"]["message"]

    def holders(self):
        """All that have an allocation in the zone."""
        return set().union(*map(self.world.consumers, self._registered()))

    def _registered(self):
        return [
            each for each in self.records() if each.standby is None or each.standby.is_registered
        ]

    def join(self, host, size=PARENTS["parent"], **told):
        joined = machine.Machine(self._folder, host["id"], pki.new_key().public_key(), {}, {})
        joined.describe_as(size=size, **told)
        self.world.machines.append(joined)
        self.world.join(joined)
        return joined

    def step(self, seconds=1):
        self.world.run(seconds)
        self.world.controller.converge(follows_changes=True)

    def until(self, check, seconds=1):
        for _ in range(15):
            if check():
                return
            self.step(seconds)
        assert check(), (self.pool(), [(e.status, e.conditions) for e in self.records()])

    def boots(self, count):
        """Wait until the pool has asked for parents, and return their hosts."""
        self.until(
            lambda: len(self.parents()) >= count and all(e["parent_id"] for e in self.hosts())
        )
        return self.hosts()

    def pass_minutes(self, minutes):
        """By the clock of the records too, which then stands still."""
        moment = records.now() + datetime.timedelta(minutes=minutes)
        self._patch.setattr(records, "now", lambda: moment)
        self.step(max(60 * minutes, 0))


def empty_pool(stage):
    world = stage.empty_world()
    for name, size in (*PARENTS.items(), ("child", Size(1, 80, 1)), ("heavy", Size(1, 400, 1))):
        flavor = {"vcpus": size.vcpus, "ram": size.memory_mb, "disk": size.disk_gb}
        world.admin.post("/flavors", json={"flavor": {"id": name, "name": name, **flavor}})
    world.host(**scenes.NO_RESERVES).describe_as(size=Size(16, 16384, 200))
    world.converge()
    world.zone = world.api.ok("POST /v1/zones", {"name": "pooled"})
    Zone(stage, world).add_pool()
    return world
