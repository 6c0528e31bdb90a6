"""Cinder's volumes in the lab, and what tests do with them."""

import contextlib
import hashlib
import subprocess

from openstack import exceptions

from nova_nested.lab import ceph, settings
from tests.functional import guests
from tests.functional.harness import is_gone, unique, until

# Numbered records, each flushed before its number is printed. It ends at the first error.
WRITER = """
    n=$(cat {folder}/records 2>/dev/null | wc -l)
    while n=$((n+1)) && echo "$n $(echo $n | md5sum)" >>{folder}/records && sync {folder}/records
    do echo "wrote $n"; sleep 0.2; done
    echo "write failed"
"""
# It takes longer to stop than the worker waits for a host that has no link.
SLOW_TO_STOP = """command:
  - sh
  - -c
  - "trap 'sleep 42; echo last >>/data/file; exit' TERM; echo ready; sleep 9999 & wait"
"""


class Volumes:
    def __init__(self, make):
        """What it makes is deleted after the servers that `make` starts from now on."""
        assert settings.Settings.load(make.cloud.lab).volumes, "Start the lab with --volumes."
        self.cloud, self._cleanup = make.cloud, make.cleanup.enter_context(contextlib.ExitStack())
        self._cinder = self.cloud.admin.block_storage

    def new(self, who="owner", mount=None, image=None, **fields):
        if image:
            fields["image_id"] = self.cloud.admin.image.find_image(image).id
        if mount:
            fields["metadata"] = {"nested:mount": mount}
        cinder = getattr(self.cloud, who).block_storage
        volume = cinder.create_volume(**{"name": unique("volume"), "size": 1, **fields})
        self.adopt(volume)
        return self.wait(volume, "available")

    def adopt(self, volume):
        self._cleanup.callback(self._delete, volume)

    def type(self, name=None, **specs):
        made = self._cinder.create_type(name=name or unique("type"), extra_specs=specs)
        self._cleanup.callback(self._cinder.delete_type, made)
        return made.name

    def status(self, volume):
        return self._cinder.get_volume(volume.id).status

    def wait(self, volume, status):
        until(lambda: self.status(volume) == status, 240)
        return self._cinder.get_volume(volume.id)

    def attach(self, server, volume, who="owner", ends="in-use", **fields):
        compute = getattr(self.cloud, who).compute
        attachment = compute.create_volume_attachment(server, volume=volume.id, **fields)
        until(lambda: self.status(volume) in ("in-use", "available"), 120)
        assert self.status(volume) == ends, self.cloud.errors(server, who)
        return attachment

    def detach(self, server, volume, ends="available"):
        self.cloud.admin.compute.delete_volume_attachment(server.id, volume.id)
        until(lambda: self.status(volume) in ("in-use", "available"), 240)
        assert self.status(volume) == ends, self.cloud.errors(server)

    def extend(self, volume, gib):
        """Also while it is attached."""
        path, action = f"/volumes/{volume.id}/action", {"os-extend": {"new_size": gib}}
        self._cinder.post(path, json=action, microversion="3.42", raise_exc=True)
        until(lambda: self._cinder.get_volume(volume.id).size == gib)

    def exports(self, volume):
        return exports(self.cloud, volume)

    def io(self, volume, command):
        """Straight to Ceph. Fails if a read finds another pattern."""
        words = ["qemu-io", "-f", "raw", *["-r"] * command.startswith("read"), "-c", command]
        subprocess.run([*words, self.rbd_name(volume)], check=True, capture_output=True)

    def rbd_name(self, volume):
        """As QEMU's tools take it."""
        folder = ceph.config_dir(self.cloud.lab)
        files = f"conf={folder}/ceph.conf:keyring={folder}/ceph.client.{ceph.USER}.keyring"
        return f"rbd:{ceph.POOL}/volume-{volume.id}:id={ceph.USER}:{files}"

    def _delete(self, volume):
        def is_deleted():
            with contextlib.suppress(exceptions.BadRequestException):
                self._cinder.delete_volume(volume.id, cascade=True)
            return is_gone(self._cinder.get_volume, volume.id)

        until(is_deleted, 120)


@contextlib.contextmanager
def allowing_foreign_volumes(cloud, machine):
    conf = cloud.lab.machine(machine) / "agent.conf"
    usual = conf.read_text()

    def restart_with(text):
        conf.write_text(text)
        cloud.kill_agent(machine)
        until(lambda: cloud.agent_status(machine)["agent"] == "connected")

    restart_with(f"{usual}mount_foreign_volumes = true\n")
    try:
        yield
    finally:
        restart_with(usual)


def zone_on_a_vm(make, zone):
    """A zone whose host is an emulated VM in `zone`, with a kernel of its own and crun."""
    image = guests.debian_with(make, "volumes", "libnbd-bin", "qemu-system-common", "qemu-utils")
    upper = make.zone()
    join = f"modprobe fuse; nova-nested-agent join {(host := make.host(upper)).join_token}"
    wired = {"networks": [{"uuid": make.cloud.network.id}], "flavor": make.flavor(ram=768, disk=4)}
    make.running(zone, image=image, script=join, **wired)
    make.cloud.host_with(host, "READY", seconds=600)
    return upper


def mapping(source, kind="volume", boot=False, **fields):
    place = {"source_type": kind, "destination_type": "volume", "boot_index": 0 if boot else -1}
    return {**place, **({"uuid": source.id} if source else {}), **fields}


def exports(cloud, volume):
    """The IDs of its NBD servers' processes."""
    pattern = f"^qemu-storage-daemon .*[v]olume-{volume.id}"
    return cloud.run("exec", "--", "pgrep", "-f", pattern, ok=None).split()


def written(cloud, server):
    log = cloud.console(server)
    assert "write failed" not in log, log[-500:]
    return last_record(log)


def last_record(log):
    """That WRITER has had confirmed."""
    lines = [each for each in log.split("\n")[:-1] if each.startswith("wrote ")]
    return int(lines[-1].split()[1]) if lines else 0


def goes_on(cloud, server, seconds=120):
    before = written(cloud, server)
    until(lambda: written(cloud, server) > before + 2, seconds)


def check_records(cloud, server, folder, confirmed=0):
    """All that were confirmed are there, in order, and whole."""
    confirmed = max(confirmed, written(cloud, server))
    check_lines(cloud.in_guest(server, f"cat {folder}/records"), confirmed)


def check_lines(records, confirmed):
    lines = records.split("\n")[:-1]
    sums = (hashlib.md5(f"{n}\n".encode()).hexdigest() for n in range(1, len(lines) + 1))
    assert lines == [f"{n} {each}  -" for n, each in enumerate(sums, 1)]
    assert len(lines) >= confirmed > 0


def answers(cloud, server):
    with contextlib.suppress(exceptions.HttpException):
        return cloud.console(server)
    return None
