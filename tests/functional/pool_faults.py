"""What can go wrong with a zone that has a healing pool."""

import contextlib
import datetime
import time

from tests.functional import database_backups, pools, volumes
from tests.functional.harness import is_gone, unique, until
from tests.functional.pools import REFUSALS

# The lab's [pool] heal_after.
HEAL_AFTER = 10
PATIENCE = 240


class HealingPool:
    """A pool of one host, with a second test host for its replacement."""

    def __init__(self, make, zone, machines):
        self.cloud = cloud = make.cloud
        self.cast = pools.Understudies(make, machines)
        flavor = make.flavor(vcpus=4, ram=2048, disk=20)
        self.record = cloud.owner.nested_compute.create_pool(
            name=unique("pool"),
            zone_id=zone.id,
            heal=True,
            flavor_id=cloud.owner.compute.find_flavor(flavor).id,
            image_id=cloud.owner.image.find_image("busybox").id,
            network_id=cloud.network.id,
            wanted_attachment="bridge",
        )
        make.cleanup.callback(pools.delete, cloud, self.record)
        self.machine = self.host = None

    def settle(self):
        """Wait until it is back at one host, and note which that is."""

        def only_host():
            with contextlib.suppress(*REFUSALS):
                found = pools.hosts_of(self.cloud, self.record)
                return (
                    len(found) == len(self.cast.playing) == 1
                    and found[0].status == "READY"
                    and found[0]
                )

        self.host = until(only_host, PATIENCE)
        self.machine = self.cast.playing[self.host.parent_id]


class PoolFaults:
    def __init__(self, pool, others, user):
        """`others` are the zone's other hosts, by machine."""
        self._cloud, self._pool, self._others, self._user = pool.cloud, pool, others, user

    def cut_the_whole_site_off(self):
        """The pool's host is the last to come back, which is no reason to replace it."""
        cloud, host, machine = self._cloud, self._pool.host, self._pool.machine
        with self._sparing_the_host(), self._cut_off(machine):
            with self._cut_off(*self._others):
                for each in (host, *self._others.values()):
                    cloud.host_with(each, reason="Disconnected", seconds=PATIENCE)
                time.sleep(1.5 * HEAL_AFTER)
                earlier = self._times_of(host, "host.heal")
                opened = datetime.datetime.now(datetime.UTC) - datetime.timedelta(seconds=1)
            for each in self._others.values():
                cloud.host_with(each, reason="Connected", seconds=PATIENCE)
            time.sleep(HEAL_AFTER / 3)
        # On a slow machine a host may fall quiet and return once more.
        returned = max(
            min(at for at in self._times_of(each, "host.back") if at > opened)
            for each in self._others.values()
        )
        for began in set(self._times_of(host, "host.heal")).difference(earlier):
            assert (began - returned).total_seconds() >= HEAL_AFTER - 1

    def cut_the_pools_host_off(self):
        """It returns while its replacement boots."""
        with self._sparing_the_host(), self._cut_off(self._pool.machine):
            self._cloud.host_with(self._pool.host, "DRAINING", seconds=PATIENCE)

    def kill_the_pools_host(self):
        """With a writer on it. The owner then starts the kept parent, and lets it go."""
        cloud, user, host, machine = self._cloud, self._user, self._pool.host, self._pool.machine
        ours, writer = cloud.owner.nested_compute, user.writer
        with user.paused():
            until(lambda: user.has_brought_writer_to(host), PATIENCE)
            volumes.goes_on(cloud, writer, PATIENCE)
            user.note_records()
            user.stranded = {each.id for each in ours.children(host)}
            cloud.run("stop", "--kill", machine)
            cloud.host_with(host, reason="Disconnected", seconds=PATIENCE)
        cloud.host_with(host, "DISABLED", "DisksKept", seconds=PATIENCE)
        assert cloud.admin.compute.get_server(host.parent_id).status == "SHUTOFF"

        cloud.owner.compute.start_server(host.parent_id)
        cloud.run("start", machine)
        cloud.host_with(host, reason="Connected", seconds=PATIENCE)
        until(lambda: not running_on(cloud, machine), PATIENCE)
        for server_id in user.stranded & {writer.id, *user.kept}:
            assert (cloud.state(machine) / "servers" / server_id / "disk").exists()
        user.start_over_with_the_stranded()

        ours.reclaim_host(host)
        until(lambda: is_gone(cloud.admin.compute.get_server, host.parent_id), PATIENCE)
        self._pool.settle()
        database_backups.back_up(cloud)

    @contextlib.contextmanager
    def _sparing_the_host(self):
        """No replacement joins meanwhile, and afterwards the pool has the host that it had."""
        before = self._pool.host
        with self._pool.cast.held_back():
            yield
            self._pool.settle()
        assert self._pool.host.id == before.id
        assert self._cloud.admin.compute.get_server(before.parent_id).status == "ACTIVE"
        assert not self._times_of(before, "host.evacuate")

    @contextlib.contextmanager
    def _cut_off(self, *machines):
        for each in machines:
            self._cloud.on(each, "ip", "link", "set", "eth0", "down")
        try:
            yield
        finally:
            for each in machines:
                self._cloud.on(each, "ip", "link", "set", "eth0", "up")

    def _times_of(self, host, kind):
        """Of the host's events of that type, newest first."""
        events = self._cloud.owner.nested_compute.host_events(host)
        return [datetime.datetime.fromisoformat(e.created_at) for e in events if e.type == kind]


def running_on(cloud, machine):
    """The IDs of the servers that have a process there."""
    script = (
        "cd /run/nova-nested-agent/servers && for id in *; do "
        'test -e "/proc/$(cut -d " " -f 1 $id/process || echo none)/status" && echo runs $id; done'
    )
    lines = cloud.on(machine, "sh", "-c", script, ok=None).splitlines()
    return [each.split()[1] for each in lines if each.startswith("runs ")]
