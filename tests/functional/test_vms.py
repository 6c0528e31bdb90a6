import re
import subprocess

import pytest

from tests.functional import guests, live
from tests.functional.harness import until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("host")]

BOOT_SECONDS = 90
NESTED_SECONDS = 1200
# In the emulated host, whose own device this is.
JOIN = "modprobe -a kvm-amd tun; chmod 660 /dev/kvm; nova-nested-agent join {}"


@pytest.fixture
def raw_disk(tmp_path):
    return guests.tiny_disk(tmp_path / "raw")


def qemu_img(*words):
    subprocess.run(["qemu-img", *map(str, words)], check=True)


def test_a_vm_boots_a_kernel_outlives_the_agent_and_shuts_down_cleanly(cloud, make, zone, host):
    script = "echo x >>/boots; echo boot $(wc -l </boots); nproc; head -1 /proc/meminfo"
    server = make.running(zone, image="debian-vm", flavor="small", script=script)
    container = make.running(zone)
    address = server.addresses["lab"][0]["addr"]

    log = cloud.console_with(server, "MemTotal", BOOT_SECONDS)
    assert re.search(rf"init: {server.name} is up on Linux .*, at {address}, with 4G of disk", log)
    assert 650_000 < int(re.search(r"\n1\nMemTotal: +(\d+)", log)[1]) <= 768 * 1024
    cloud.run("exec", "--", "busybox", "ping", "-c1", "-W10", address)
    assert container.compute_host == server.compute_host

    pid = cloud.on("host-1", "pgrep", "qemu-system").strip()
    status = cloud.on("host-1", "cat", f"/proc/{pid}/status")
    assert int(re.search(r"Uid:\t(\d+)", status)[1]) >= 2**30
    assert all(
        each in status for each in ("CapEff:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2")
    )

    cloud.kill_agent("host-1")
    until(lambda: cloud.agent_status("host-1")["agent"] == "connected")
    assert cloud.on("host-1", "pgrep", "qemu-system").strip() == pid

    cloud.owner.compute.stop_server(server)
    cloud.settled(server, "SHUTOFF")
    assert "reboot: Power down" in cloud.console(server)
    cloud.owner.compute.start_server(server)
    cloud.console_with(server, "boot 2", BOOT_SECONDS)


@pytest.mark.in_ci("qcow2")
@pytest.mark.parametrize("disk_format", ["raw", "qcow2"])
def test_a_whole_disk_image_boots(cloud, make, zone, raw_disk, disk_format):
    file = raw_disk.with_name("disk")
    qemu_img("convert", "-f", "raw", "-O", disk_format, raw_disk, file)

    server = make.running(zone, image=make.image(file, disk_format))

    assert "booted from the disk" in cloud.console_with(server, "disk")


def test_a_disk_larger_than_the_flavor_is_refused(make, zone, tmp_path):
    qemu_img("create", "-q", "-f", "qcow2", tmp_path / "disk", "2G")

    server = make.server(zone, image=make.image(tmp_path / "disk", "qcow2"))

    assert "2.0 GiB is larger than the flavor's 1 GiB" in server.fault["message"]


def test_a_container_image_without_its_property_is_told_to_get_it(cloud, make, zone):
    server = make.server(zone, image=make.image(cloud.lab.run / "busybox.tar.gz"))

    assert "Set hw_vm_mode=exe on it to run it as a container" in server.fault["message"]


def test_an_image_for_another_architecture_is_refused_with_the_reason(make, zone, raw_disk):
    server = make.server(zone, image=make.image(raw_disk, hw_architecture="aarch64"))

    assert (
        "The image is for aarch64 VMs, but the zone runs x86_64 containers and x86_64 VMs"
        in server.fault["message"]
    )


def test_the_image_chooses_among_hosts_by_their_runtime(cloud, make, raw_disk):
    zone = make.zone()
    conf = cloud.lab.machine("host-2") / "agent.conf"
    usual = conf.read_text()
    conf.write_text(f"{usual}oci_runtime = not-installed\n")
    cloud.kill_agent("host-2")
    make.cleanup.callback(cloud.kill_agent, "host-2")
    make.cleanup.callback(conf.write_text, usual)
    vms_only = make.host(zone, "host-2")

    traits = cloud.placement(f"/resource_providers/{vms_only.id}/traits")["traits"]
    assert [each for each in traits if "RUNTIME" in each] == ["CUSTOM_NESTED_RUNTIME_VM"]
    refused = make.server(zone).fault["message"]
    assert "The image is for containers, but the zone runs x86_64 VMs" in refused

    both = make.host(zone, "host-3")
    assert {make.running(zone).compute_host for _ in range(2)} == {both.compute_host}
    assert make.running(zone, image=make.image(raw_disk)).compute_host == vms_only.compute_host


def test_a_vm_runs_under_kvm_moves_live_and_resumes(cloud, make, zone, host):
    """Emulated VMs are the hosts, so the machine needs no /dev/kvm."""
    image = guests.debian_with(make, "kvm", "qemu-system-x86", "qemu-utils", "genisoimage")
    cloud.owner.nested_compute.update_zone(zone, cpu_model="max")
    make.cleanup.callback(cloud.owner.nested_compute.update_zone, zone, cpu_model=None)
    flavor, upper = make.flavor(ram=1280, disk=6), make.zone()
    hosts = [make.host(upper) for _ in range(2)]
    for each in hosts:
        make.running(zone, image=image, flavor=flavor, script=JOIN.format(each.join_token))
    for each in hosts:
        cloud.host_with(each, "READY", seconds=NESTED_SECONDS)
        assert (
            "CUSTOM_NESTED_KVM"
            in cloud.placement(f"/resource_providers/{each.id}/traits")["traits"]
        )
    script = f"busybox dmesg | grep -i 'hypervisor detected'; {guests.TICK}"

    asked = {"flavor": make.flavor(ram=192, disk=1), "networks": "none", "script": script}
    server = cloud.settled(
        make.request_server(upper, image="debian-vm", **asked), seconds=NESTED_SECONDS
    )

    assert server.status == "ACTIVE", server.fault
    assert "Hypervisor detected: KVM" in cloud.console_with(server, "tick 1", NESTED_SECONDS)
    moved = live.outcome(cloud, server, live.start(cloud, server), NESTED_SECONDS)
    assert moved == "completed", cloud.errors(server)
    cloud.owner.compute.suspend_server(server)
    cloud.settled(server, "SUSPENDED", NESTED_SECONDS)
    ticks = cloud.console(server).count("tick")
    cloud.owner.compute.resume_server(server)
    until(lambda: cloud.console(server).count("tick") > ticks + 2, NESTED_SECONDS)
    assert "is up on Linux" not in cloud.console(server)
