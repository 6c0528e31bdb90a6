import json
import re
import subprocess
import tarfile

import pytest
from openstack import exceptions

from nova_nested.lab import layout
from tests.functional import archives
from tests.functional.guests import COUNT_BOOTS
from tests.functional.harness import until

pytestmark = pytest.mark.usefixtures("host")


@pytest.mark.guard(
    "agent",
    "nova_nested.agent.state.registry:Registry._first_free=lambda self, _: self._config.first_id",
)
@pytest.mark.slow
def test_a_container_is_confined_and_limited_by_its_flavor(cloud, make, zone):
    script = """
        cd /sys/fs/cgroup
        echo "uid_map $(cat /proc/self/uid_map)"
        echo "memory $(cat memory.max memory/memory.limit_in_bytes 2>/dev/null)"
        echo "cpu $(cat cpu.max cpu*/cpu.cfs_quota_us 2>/dev/null | head -n 1)"
        grep Seccomp: /proc/self/status
        dmesg 2>&1 | head -n 1
        echo "devices $(ls /sys/class/net | xargs)"
        head -c 200m /dev/zero | tail; echo "glutton $?"
        echo finished
    """
    first, second = (make.running(zone, script=script) for _ in range(2))

    log = cloud.console_with(first, "finished")
    ranges = [
        int(re.search(r"uid_map +0 +(\d+) +262144", each)[1])
        for each in (log, cloud.console_with(second, "finished"))
    ]
    assert min(ranges) >= 2**30
    assert abs(ranges[0] - ranges[1]) >= 262144
    assert f"memory {128 * 1024 * 1024}\n" in log
    assert "cpu 100000" in log
    assert "Seccomp:\t2" in log
    assert "klogctl: Function not implemented" in log
    assert "devices eth0 lo\n" in log
    assert "glutton 137" in log


def test_a_container_has_its_neutron_port_and_its_config_drive(cloud, make, nets, zone):
    script = """
        cat /config-drive/openstack/latest/meta_data.json; echo
        ip address show eth0; ip route; touch /config-drive/x; echo finished
    """
    server = make.running(zone, script=script, metadata={"role": "it's <db> & $HOME"})

    log = cloud.console_with(server, "finished")
    (port,) = cloud.owner.network.ports(device_id=server.id)
    meta = json.loads(re.search(r"^{.*}$", log, re.MULTILINE)[0])
    assert (meta["uuid"], meta["meta"]) == (server.id, {"role": "it's <db> & $HOME"})
    assert f"link/ether {port.mac_address}" in log
    assert f"inet {port.fixed_ips[0]['ip_address']}/24" in log
    assert f"default via {layout.DATA_PREFIX}.1" in log
    assert "Read-only file system" in log
    nets.port_with(server, "ACTIVE")
    cloud.run("exec", "--", "busybox", "ping", "-c1", "-W5", port.fixed_ips[0]["ip_address"])


@pytest.mark.slow
def test_stop_start_and_reboots_keep_the_disk_and_rebuild_does_not(cloud, make, zone):
    compute = cloud.owner.compute
    server = make.running(zone, script=COUNT_BOOTS)
    cloud.console_with(server, "boot 1")

    compute.stop_server(server)
    assert cloud.settled(server, "SHUTOFF").power_state == 4
    assert cloud.console(server).endswith("init: shutting down\n")
    assert not cloud.on("host-1", "pgrep", "--exact", "init", ok=False)

    compute.start_server(server)
    cloud.console_with(server, "boot 2")
    for boot, kind, shutdowns in ((3, "SOFT", 2), (4, "HARD", 2)):
        cloud.settled(server, "ACTIVE")
        compute.reboot_server(server, kind)
        assert cloud.console_with(server, f"boot {boot}").count("shutting down") == shutdowns

    cloud.settled(server, "ACTIVE")
    compute.rebuild_server(server.id, server.image.id)
    cloud.settled(server, "ACTIVE")
    assert "boot 2" not in cloud.console_with(server, "boot 1")


@pytest.mark.slow
@pytest.mark.parametrize("delay", [0, 2])
def test_a_container_whose_init_ends_shows_as_shut_off(cloud, make, zone, delay):
    server = make.server(zone, script=f"sleep {delay}; kill 1")

    assert cloud.settled(server, "SHUTOFF").power_state == 4


@pytest.mark.slow
def test_an_image_names_its_own_init(cloud, make, zone, tmp_path):
    plain = archives.busybox_with(cloud, tmp_path / "image.tar")
    subprocess.run(["zstd", "-q", plain], check=True)
    line = "/bin/sh -c 'echo \"two  spaces\"; exec sleep 999'"
    image = make.image(tmp_path / "image.tar.zst", hypervisor_type="lxc", os_command_line=line)

    assert cloud.console_with(make.running(zone, image=image), "spaces") == "two  spaces\n"


def _text(cloud, file):
    file.write_text("not an archive\n" * 100)


def _cut_short(cloud, file):
    file.write_bytes((cloud.lab.run / "busybox.tar.gz").read_bytes()[:200_000])


def _no_init(cloud, file):
    with tarfile.open(file, "w") as archive:
        archive.addfile(*archives.member("etc/motd", content=b"hello"))


@pytest.mark.slow
def test_a_rebuild_with_an_unusable_image_is_mended_by_another(cloud, make, zone, host, tmp_path):
    compute, server = cloud.owner.compute, make.running(zone, script=COUNT_BOOTS)
    _no_init(cloud, tmp_path / "image")
    unusable = make.image(tmp_path / "image", hw_vm_mode="exe")

    compute.rebuild_server(server.id, cloud.admin.image.find_image(unusable).id)
    assert "it has no program /sbin/init" in cloud.settled(server, "ERROR").fault["message"]
    assert list(cloud.placement(f"/allocations/{server.id}")["allocations"]) == [host.id]

    compute.rebuild_server(server.id, server.image.id)
    cloud.console_with(cloud.settled(server, "ACTIVE"), "boot 1")


@pytest.mark.parametrize(
    ("write", "says"),
    [
        (_text, "it is not a tar archive. Upload a root filesystem as tar"),
        (_cut_short, "it does not unpack"),
        (_no_init, "it has no program /sbin/init. Upload a root filesystem with one"),
    ],
)
@pytest.mark.slow
def test_an_unusable_image_is_explained_and_leaves_nothing(
    cloud, make, zone, tmp_path, write, says
):
    write(cloud, tmp_path / "image")
    before = cloud.host_contents("host-1")

    server = make.server(zone, image=make.image(tmp_path / "image", hw_vm_mode="exe"))

    assert server.status == "ERROR"
    assert says in server.fault["message"]
    until(lambda: cloud.host_contents("host-1") == before)
    assert list(cloud.admin.network.ports(device_id=server.id)) == []


@pytest.mark.slow
def test_a_create_that_fails_at_the_last_step_leaves_nothing(cloud, make, zone):
    def unseen(script):
        """An agent that finds no device of the bridge's name takes the network from its zone."""
        with cloud.agent_paused("host-1"):
            cloud.on("host-1", "sh", "-ec", script)

    make.delete_server(make.running(zone))
    unseen("ip link set br-provider down name away; ip link add br-provider type veth peer other")
    back = (
        "ip link delete br-provider; ip link set away name br-provider; ip link set br-provider up"
    )
    make.cleanup.callback(unseen, back)

    server = make.server(zone)

    assert server.status == "ERROR"
    assert "The delegated host says: ip failed" in server.fault["message"]
    until(lambda: [each for each in cloud.host_contents("host-1") if "/images/" not in each] == [])


@pytest.mark.slow
def test_what_is_not_supported_is_refused_before_anything_changes(cloud, make, zone):
    server = make.running(zone)
    compute = cloud.admin.compute

    with pytest.raises(exceptions.ConflictException, match="A container cannot be migrated live"):
        compute.live_migrate_server(server, block_migration="auto")

    assert [each.action for each in compute.server_actions(server)] == ["create"]
    # With no limit for the class, Nova 33 fails before we are asked.
    keystone = cloud.admin.identity
    limit = keystone.create_registered_limit(
        service_id=next(keystone.services(type="compute")).id,
        region_id=layout.REGION,
        resource_name="class:VGPU",
        default_limit=1,
    )
    make.cleanup.callback(keystone.delete_registered_limit, limit)
    refused = make.server(zone, flavor=make.flavor({"resources:VGPU": "1"}))
    assert "Use a flavor with resources:PGPU=1" in refused.fault["message"]


@pytest.mark.slow
def test_a_host_with_servers_and_a_zone_with_hosts_stay(cloud, make, zone, host):
    server = make.running(zone)

    refused = cloud.openstack("owner", "nested", "host", "reclaim", host.name, ok=False)
    assert f"still has 1 server(s), {server.name} among them. Drain it" in refused
    refused = cloud.openstack("owner", "nested", "zone", "delete", zone.name, ok=False)
    assert "still has 1 host(s). Reclaim them first." in refused
    assert cloud.host(host).status == "READY"
