"""Upstream's tests, with every server a real container or VM on a delegated host."""

import collections
import contextlib
import functools
import json
import re
import subprocess

import pytest

from nova_nested.lab import layout, settings
from tests.functional import archives, guests, harness, networks, volumes

pytestmark = pytest.mark.slow

SUBSET = r"nova_nested|test_server_actions.*test_stop_start_server\["
# Does the little of cloud-init's work that the tests look for: the key, and injected files.
# It also asks DHCP for name servers.
SSH_INIT = b"""#!/bin/sh
mkdir -p /root/.ssh /etc/dropbear
printf '#!/bin/sh\\nexec "$@"\\n' >/bin/sudo; chmod +x /bin/sudo
sed 's/.*"data": "\\([^"\\\\]*\\).*/\\1/' /config-drive/openstack/latest/meta_data.json \\
    >/root/.ssh/authorized_keys
cd /config-drive/openstack
grep -o '{"path[^}]*' latest/meta_data.json | while IFS='"' read -r _ _ _ path _ _ _ content _; do
    mkdir -p "$(dirname "$path")"; cp ".$content" "$path"
done
mkdir -p /var/run
cat >/sbin/lease <<'END'
#!/bin/sh
[ -z "$dns" ] || printf 'nameserver %s\\n' $dns >/etc/resolv.conf
END
chmod +x /sbin/lease
udhcpc -f -i eth0 -p /var/run/udhcpc.eth0.pid -s /sbin/lease >/dev/null 2>&1 &
/usr/sbin/dropbear -R -s
ip address
exec /sbin/init
"""
SERVERS = r"tempest\.api\.compute\.servers\."
COMPUTE = r"tempest\.api\.compute\.|test_volume_boot_pattern"
NETWORKS = r"tempest\.scenario\.test_(network_(basic_ops|v6|advanced)|security_groups)"
ROOMY = {"cpu_ratio": 50, "memory_ratio": 50, "disk_ratio": 50}
MACHINES = ("host-1", "host-2")


LIVE = r"tempest\.api\.compute\.admin\.test_live_migration"


@pytest.fixture
def tempest(request, cloud, make, tmp_path):
    """A parameter gives the runtime and the attachment."""
    admin, folder = cloud.admin, tmp_path
    runtime, attachment = getattr(request, "param", ("container", "trunk"))
    is_vm, has_own_networks = runtime == "vm", attachment != "bridge"
    nets, zone = networks.Networks(make), make.zone()
    below, group = nets.network("10.2.0.0/24"), nets.open_group()
    flavor = make.flavor(ram=2048, disk=4)
    hosts = [nets.host(zone, each, attachment, below, group, flavor=flavor) for each in MACHINES]
    admin.nested_compute.update_zone(zone, public=True, trusted=True)
    for host in hosts:
        admin.nested_compute.update_host(host, approved=True, **ROOMY)
    harness.until(lambda: cloud.zone_metadata(zone).get("nested:trusted") == "true")
    for host in hosts:
        cloud.host_with(host, "READY")
    fake = next(admin.compute.services(host=layout.FAKE_COMPUTE))
    admin.compute.disable_service(fake)
    make.cleanup.callback(admin.compute.enable_service, fake)
    # Tempest's projects each make a network, and expect to see no other.
    admin.network.update_network(cloud.network.id, is_shared=not has_own_networks)
    make.cleanup.callback(admin.network.update_network, cloud.network.id, is_shared=True)
    if is_vm:
        # Hundreds of emulated kernels would take a day, so this guest only prints some lines.
        file, properties = guests.tiny_disk(folder / "image", 15), {"os_shutdown_timeout": "0"}
    else:
        login = [
            archives.member("sbin/ssh-init", content=SSH_INIT),
            *archives.program("/usr/sbin/dropbear"),
        ]
        file = archives.busybox_with(cloud, folder / "image", *login)
        properties = {"hw_vm_mode": "exe", "os_command_line": "/sbin/ssh-init"}
    # Only an operating system lets go of a volume.
    upload = functools.partial(make.image, file, **properties)
    images = [upload() if has_own_networks else guests.small_debian(make) for _ in range(2)]
    ram = 64 if has_own_networks else 256
    on = "resize serial_console hostname_fqdn_sanitization personality stable_rescue"
    on += " unified_limits"
    live = "block_migration_for_live_migration block_migrate_cinder_iscsi live_migration"
    live += " live_migrate_back_and_forth volume_backed_live_migration"
    sections = {
        "auth": {
            "admin_username": "admin",
            "admin_project_name": "admin",
            "admin_domain_name": "Default",
            "create_isolated_networks": has_own_networks,
            "admin_password": settings.passwords(cloud.lab)["admin"],
        },
        "identity": {"uri_v3": f"{layout.url('identity')}/v3", "region": layout.REGION},
        "compute": {
            "image_ref": admin.image.find_image(images[0]).id,
            "image_ref_alt": admin.image.find_image(images[1]).id,
            "flavor_ref": admin.compute.find_flavor(make.flavor(ram=ram)).id,
            "flavor_ref_alt": admin.compute.find_flavor(make.flavor(ram=2 * ram)).id,
            "min_compute_nodes": 2,
            "max_microversion": "2.103" if harness.IS_NOVA_33 else "latest",
            "build_timeout": 240,
            **({} if has_own_networks else {"fixed_network_name": cloud.network.name}),
        },
        "compute-feature-enabled": {
            **dict.fromkeys(on.split(), True),
            **dict.fromkeys(live.split(), is_vm and not has_own_networks),
            "vnc_console": is_vm,
            "metadata_service": False,
        },
        "volume": {"max_microversion": "latest", "catalog_type": "block-storage"},
        "volume-feature-enabled": {"backup": False, "extend_attached_volume": True},
        "network": {
            "public_network_id": admin.network.find_network("public").id,
            "floating_network_name": "public",
        },
        "network-feature-enabled": {"port_security": True, "ipv6_subnet_attributes": True},
        "validation": {
            "image_ssh_user": "root",
            "image_alt_ssh_user": "root",
            "ssh_timeout": 60,
            "run_validation": not is_vm,
        },
        "service_available": {
            "swift": False,
            "neutron": True,
            "nested_compute": True,
        },
        "nested_compute": {"availability_zone": zone.availability_zone},
        "oslo_concurrency": {"lock_path": "locks"},
    }
    environment = {**cloud.lab.environment(), "HOME": str(folder)}
    subprocess.run(
        [layout.PROGRAMS / "tempest", "init", "run"],
        cwd=folder,
        env=environment,
        check=True,
        capture_output=True,
    )
    conf = folder / "run/etc/tempest.conf"
    usual = conf.read_text()

    def run(pattern, with_volumes=False):
        sections["service_available"]["cinder"] = with_volumes
        named = zone.availability_zone if with_volumes else ""
        sections["compute"]["compute_volume_common_az"] = named
        with conf.open("w") as file:
            file.write(usual)
            for name, values in sections.items():
                file.write(f"[{name}]\n" + "".join(f"{k} = {v}\n" for k, v in values.items()))
        log = cloud.lab.log("tempest")
        lists = (harness.HERE / f"tempest-exclusions{each}.txt" for each in ("", f"-{runtime}"))
        (folder / "excluded").write_text("".join(each.read_text() for each in lists))
        excluded = ("--exclude-list", folder / "excluded")
        with (
            log.open("w") as output,
            guests.novnc_proxy(cloud) if is_vm else contextlib.nullcontext(),
        ):
            subprocess.run(
                [
                    layout.PROGRAMS / "tempest",
                    "run",
                    "--regex",
                    pattern,
                    "--concurrency=3",
                    *excluded,
                ],
                cwd=folder / "run",
                env=environment,
                stdout=output,
                stderr=output,
            )
        found = re.findall(
            r"^\{\d+\} (.*?) (?:\[.*?\] )?\.\.\. (\w+)", log.read_text(), re.MULTILINE
        )
        print(json.dumps(collections.Counter(outcome for _, outcome in found)), f"in {log}")
        return dict(found)

    return run


def test_our_plugin_and_a_few_of_upstreams_tests_pass(tempest):
    outcomes = tempest(SUBSET)

    assert sum("nova_nested" in name for name in outcomes) == 5
    assert len(outcomes) >= 6
    assert set(outcomes.values()) == {"ok"}, outcomes


def test_all_of_upstreams_tests_of_compute_pass(cloud, tempest):
    network = cloud.admin.network
    with contextlib.ExitStack() as stack:
        # For servers that ask Neutron to make their network.
        pool = network.create_subnet_pool(
            name="default",
            prefixes=["10.200.0.0/16"],
            default_prefix_length=24,
            is_default=True,
            is_shared=True,
        )
        stack.callback(network.delete_subnet_pool, pool)
        public = network.update_network(network.find_network("public"), is_default=True)
        stack.callback(network.update_network, public, is_default=False)
        for machine in MACHINES:
            stack.enter_context(volumes.allowing_foreign_volumes(cloud, machine))
        outcomes = tempest(COMPUTE, with_volumes=True)

    assert [name for name, outcome in outcomes.items() if outcome == "FAILED"] == []
    assert list(outcomes.values()).count("ok") >= 500
    pattern = "tempest.scenario.test_volume_boot_pattern.TestVolumeBootPattern"
    assert outcomes[f"{pattern}.test_volume_boot_pattern"] == "ok"


@pytest.mark.parametrize("tempest", [("vm", "trunk")], indirect=True, ids=["vm"])
def test_upstreams_tests_of_servers_pass_on_vms(tempest):
    outcomes = tempest(SERVERS)

    assert [name for name, outcome in outcomes.items() if outcome == "FAILED"] == []
    assert list(outcomes.values()).count("ok") >= 189


@pytest.mark.parametrize("tempest", [("vm", "bridge")], indirect=True, ids=["vm"])
def test_upstreams_tests_of_live_migration_pass(tempest):
    outcomes = tempest(LIVE, with_volumes=True)

    assert [name for name, outcome in outcomes.items() if outcome == "FAILED"] == []
    assert list(outcomes.values()).count("ok") >= 14


@pytest.mark.parametrize(
    "tempest",
    [("container", "tunnel"), ("container", "trunk")],
    indirect=True,
    ids=["tunnel", "trunk"],
)
def test_upstreams_scenarios_of_networks_and_security_groups_pass(tempest):
    outcomes = tempest(NETWORKS)

    assert [name for name, outcome in outcomes.items() if outcome == "FAILED"] == []
    assert list(outcomes.values()).count("ok") >= 31
