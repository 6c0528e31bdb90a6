"""A pool's parents are servers of the fake compute node. Test hosts run their user data."""

import base64
import contextlib
import threading

import keystoneauth1.exceptions
from openstack import exceptions

from nova_nested.lab import layout
from tests.functional.harness import is_gone, unique, until

REFUSALS = (exceptions.SDKException, keystoneauth1.exceptions.ClientException)


class Understudies:
    """Gives each new parent a test host, and wipes that host when its parent is gone."""

    def __init__(self, make, machines=None):
        self.cloud, self._machines = make.cloud, set(machines or layout.host_names(4))
        # By the parent's ID.
        self.playing = {}
        self._done, self._held = threading.Event(), threading.Event()
        thread = threading.Thread(target=self._follow)
        thread.start()
        make.cleanup.callback(thread.join)
        make.cleanup.callback(self._done.set)

    @contextlib.contextmanager
    def held_back(self):
        """New parents are slow to boot."""
        self._held.set()
        try:
            yield
        finally:
            self._held.clear()

    def _follow(self):
        while not self._done.wait(1):
            with contextlib.suppress(*REFUSALS):
                self._cast()
        self._cast()

    def _cast(self):
        servers = self.cloud.admin.compute.servers(all_projects=True)
        parents = {each.id: each for each in servers if each.tags}
        for gone in self.playing.keys() - parents.keys():
            # A list is empty while Nova's database is down.
            if is_gone(self.cloud.admin.compute.get_server, gone):
                self.cloud.run("start", self.playing[gone])
                self.cloud.agent(self.playing[gone], "leave", "--force")
                del self.playing[gone]
        for new in parents.keys() - self.playing.keys():
            if not self._held.is_set() and (free := self._machines - set(self.playing.values())):
                self.playing[new] = min(free)
                script = base64.b64decode(parents[new].user_data).decode()
                self.cloud.on(self.playing[new], "sh", feed=script, ok=None)


def empty(make, zone):
    """A pool that wants no host yet."""
    owner = make.cloud.owner
    pool = owner.nested_compute.create_pool(
        name=unique("pool"),
        zone_id=zone.id,
        size=0,
        flavor_id=owner.compute.find_flavor("tiny").id,
        image_id=owner.image.find_image("busybox").id,
        network_id=make.cloud.network.id,
    )
    make.cleanup.callback(delete, make.cloud, pool)
    return pool


def on_demand(make, zone, *options):
    """A pool with no hosts, which takes creates."""
    cloud, name = make.cloud, unique("pool")
    usual = ("--flavor=small", "--network=lab", "--min=0")
    cloud.openstack("owner", "nested", "pool", "create", zone.name, name, *usual, *options)
    pool = cloud.owner.nested_compute.find_pool(name)
    make.cleanup.callback(delete, cloud, pool)
    return pool_with(cloud, pool, "READY")


def delete(cloud, pool):
    cloud.openstack("owner", "nested", "pool", "delete", "--wait", pool.id)
    until(lambda: not list(cloud.owner.compute.servers(name=pool.name)))
    assert is_gone(cloud.admin.identity.get_trust, pool.trust_id)


def hosts_of(cloud, pool):
    return list(cloud.owner.nested_compute.hosts(pool_id=pool.id))


def pool_with(cloud, pool, status=None, reason=None, size=None):
    def look():
        seen = cloud.owner.nested_compute.get_pool(pool.id)
        reasons = [None, *(each["reason"] for each in seen.conditions)]
        return (
            status in (None, seen.status)
            and reason in reasons
            and size in (None, seen.size)
            and seen
        )

    return until(look, 180)
