"""The KVM path. Emulated VMs are the hosts, so the machine needs no /dev/kvm."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.functional import guests, live
from tests.functional.harness import until

pytestmark = pytest.mark.slow

SECONDS = 1200
BUILD = """
import pathlib, sys
from nova_nested.lab import layout, vm_image
more = ["qemu-system-x86", "qemu-utils", "genisoimage"]
print(vm_image.build(layout.Lab(pathlib.Path(sys.argv[1])), "kvm", more)["disk"])
"""
# In the emulated host, whose own device this is.
JOIN = (
    "modprobe -a kvm-amd tun; chmod 660 /dev/kvm; nova-nested-agent join {}; nova-nested-agent run"
)


def test_a_vm_runs_under_kvm_moves_live_and_resumes(cloud, make, zone, host):
    building = ["nsenter", f"--net={cloud.outer_network}", sys.executable, "-c", BUILD]
    disk = subprocess.check_output([*building, cloud.lab.folder], text=True).split()[-1]
    usual = cloud.admin.image.find_image("debian-vm")
    image = make.image(Path(disk), "qcow2", kernel_id=usual.kernel_id, ramdisk_id=usual.ramdisk_id)
    cloud.owner.nested_compute.update_zone(zone, cpu_model="max")
    flavor, upper = make.flavor(ram=1280, disk=6), make.zone()
    hosts = [make.host(upper) for _ in range(2)]
    for each in hosts:
        make.running(zone, image=image, flavor=flavor, script=JOIN.format(each.join_token))
    for each in hosts:
        cloud.host_with(each, "READY", seconds=SECONDS)
        assert (
            "CUSTOM_NESTED_KVM"
            in cloud.placement(f"/resource_providers/{each.id}/traits")["traits"]
        )
    script = f"busybox dmesg | grep -i 'hypervisor detected'; {guests.TICK}"

    asked = {"flavor": make.flavor(ram=192, disk=1), "networks": "none", "script": script}
    server = cloud.settled(make.request_server(upper, image="debian-vm", **asked), seconds=SECONDS)

    assert server.status == "ACTIVE", server.fault
    assert "Hypervisor detected: KVM" in cloud.console_with(server, "tick 1", SECONDS)
    moved = live.outcome(cloud, server, live.start(cloud, server), SECONDS)
    assert moved == "completed", cloud.errors(server)
    cloud.owner.compute.suspend_server(server)
    cloud.settled(server, "SUSPENDED", SECONDS)
    ticks = cloud.console(server).count("tick")
    cloud.owner.compute.resume_server(server)
    until(lambda: cloud.console(server).count("tick") > ticks + 2, SECONDS)
    assert "is up on Linux" not in cloud.console(server)
