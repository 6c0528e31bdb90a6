"""Resizes on the one host of a zone."""

import json
import subprocess

import pytest

from tests.functional.guests import COUNT_BOOTS, VM
from tests.functional.harness import until

pytestmark = pytest.mark.slow

SIZE = "df -m / | sed -n 's/^[^ ]* *\\([0-9][0-9]*\\) .*/disk \\1/p'"


def disk_of(cloud, server):
    return cloud.state("host-1") / "servers" / server.id / "disk"


def resize(cloud, server, flavor):
    """Resize a server, and check that its disk is the same file and that nothing was sent."""
    before = disk_of(cloud, server).stat().st_ino, cloud.calls_to_hosts("BeginExport")
    cloud.owner.compute.resize_server(server, cloud.owner.compute.find_flavor(flavor).id)
    until(lambda: not cloud.server(server).task_state, 180)
    assert cloud.server(server).status == "VERIFY_RESIZE", cloud.errors(server)
    assert (disk_of(cloud, server).stat().st_ino, cloud.calls_to_hosts("BeginExport")) == before


def end(cloud, server, how, status="ACTIVE"):
    getattr(cloud.owner.compute, f"{how}_server_resize")(server)
    cloud.settled(server, status)
    assert (cloud.state("host-1") / "aside" / server.id).exists() == (status != "ACTIVE")


def test_a_container_grows_in_place_and_a_revert_keeps_its_files_if_they_fit(
    cloud, make, zone, host
):
    server = make.running(zone, flavor=make.flavor(ephemeral=1))
    larger = make.flavor(ram=128, disk=3, ephemeral=1)
    note = "echo {0} >>/notes; echo {0} >>/mnt/ephemeral0/notes"

    def seen():
        size, *notes = cloud.in_guest(server, f"{SIZE}; cat /notes /mnt/*/notes").splitlines()
        return round(int(size.split()[1]) / 1024), notes

    cloud.in_guest(server, note.format("old"))
    resize(cloud, server, larger)
    cloud.in_guest(server, f"{note.format('new')}; fallocate -l 1500M /large")
    end(cloud, server, "revert", "VERIFY_RESIZE")
    assert "do not fit its old disk of 1 GiB" in cloud.errors(server)
    assert seen() == (3, ["old", "new"] * 2)

    cloud.in_guest(server, "rm /large")
    end(cloud, server, "revert")
    assert seen() == (1, ["old", "new"] * 2)

    resize(cloud, server, larger)
    end(cloud, server, "confirm")
    assert seen() == (3, ["old", "new"] * 2)


def test_a_vm_grows_in_place_and_a_revert_gives_it_its_old_disk(cloud, make, zone, host):
    server = VM.start(make, zone, COUNT_BOOTS, networks="none")
    cloud.console_with(server, "boot 1", 180)
    larger = make.flavor(ram=VM.ram, disk=5)

    def seen():
        info = ["qemu-img", "info", "-U", "-f", "qcow2", "--output=json", disk_of(cloud, server)]
        found = json.loads(subprocess.check_output(info))
        return found["virtual-size"] // 2**30, len(found.get("snapshots", ()))

    resize(cloud, server, larger)
    cloud.console_with(server, "boot 2", 180)
    assert seen() == (5, 1)
    end(cloud, server, "revert")
    assert "boot 3" not in cloud.console_with(server, "boot 2", 180)
    assert seen() == (VM.disk, 0)

    resize(cloud, server, larger)
    end(cloud, server, "confirm")
    assert seen() == (5, 0)
    cloud.console_with(server, "boot 3", 180)
