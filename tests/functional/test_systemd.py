"""A Debian host with its own systemd, which joins by the real script and runs the real units."""

import re

import pytest

from nova_nested.client import bootstrap
from nova_nested.cmd.agent_package import build, runtime
from nova_nested.common import agent_packages
from nova_nested.lab import agent_package
from tests.functional import guests, proxies, volumes
from tests.functional.harness import until
from tests.functional.networks import address

MACHINE = "host-5"
# A `struct flock` of type 1 is a write lock on the whole file.
HOLD_DPKG = """
use Fcntl;
open(my $lock, ">", "/var/lib/dpkg/lock-frontend");
fcntl($lock, F_SETLKW, my $whole = pack("sx30", 1)) or die;
sleep 8;
"""
# Its stop is slow, and is all that writes the file.
DATABASE = """
cat >/etc/systemd/system/database.service <<END
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStop=sh -c "sleep 2; echo flushed >>/data"
[Install]
WantedBy=multi-user.target
END
systemctl enable --now database
"""
LATE_NETWORK = """
systemctl mask systemd-networkd-wait-online
mv /etc/systemd/network/br-provider.netdev /etc/systemd/network/late
"""
NETWORK_COMES = """
cd /etc/systemd/network
mv late br-provider.netdev
touch eth1.network
networkctl reload
"""
# Debian's own unit does not start in a container, which a test host is.
LXCFS = "systemd-run --collect --unit views lxcfs /var/lib/lxcfs"


def sh(cloud, script, **options):
    return cloud.on(MACHINE, "sh", "-ec", script, **options)


def join(cloud, host, *environment):
    return cloud.on(MACHINE, "env", *environment, "sh", feed=bootstrap.script(host))


@pytest.fixture(scope="module")
def host(cloud, make_for_module, zone):
    """Joined by the command that its owner is shown, while another program has dpkg's lock."""
    made = make_for_module.host(zone)
    make_for_module.adopt_host(made, MACHINE)
    sh(cloud, "rm -rf /opt/nova-nested /usr/local/bin/nova-nested-agent; dpkg --purge zstd")
    cloud.on(MACHINE, "systemd-run", "perl", "-e", HOLD_DPKG)
    shown = sh(cloud, bootstrap.command(made))
    assert re.search("Downloading.*Unpacking.*runs as nova-nested-agent.service", shown, re.DOTALL)
    assert "ok installed" in sh(cloud, "dpkg-query -s zstd")
    assert sh(cloud, "find /usr/bin /usr/local/bin -name 'python*'") == ""
    cloud.host_with(made, "READY")
    return made


def reboot(cloud):
    sh(cloud, "systemctl reboot", ok=None)
    until(lambda: re.search(rf"{MACHINE} +stopped", cloud.run("status", ok=None)), 150)
    cloud.run("start", MACHINE)


def debian(cloud, make, zone):
    server = make.running(zone, image="debian", flavor=make.flavor(ram=256))
    has_booted(cloud, server)
    return server


def has_booted(cloud, server):
    until(lambda: cloud.in_guest(server, "systemctl is-system-running", ok=None) == "running\n")


def test_a_reboot_shuts_a_debian_child_down_and_starts_it_though_its_bridge_is_late(
    cloud, make, zone, host
):
    server = debian(cloud, make, zone)
    cloud.in_guest(server, DATABASE)
    sh(cloud, LATE_NETWORK)

    reboot(cloud)
    cloud.host_with(host, "READY")
    assert "There is no bridge br-provider" in sh(cloud, "journalctl -b -u nova-nested-agent")
    sh(cloud, NETWORK_COMES)

    has_booted(cloud, server)
    assert cloud.in_guest(server, "cat /data") == "flushed\n"
    assert "timed out" not in sh(cloud, "journalctl _PID=1")
    ping = f"busybox ping -c 1 -W 1 {address(server)}"
    until(lambda: "1 packets received" in cloud.run("exec", "--", "sh", "-c", ping, ok=None))
    assert cloud.server(server).status == "ACTIVE"
    assert [each.action for each in cloud.owner.compute.server_actions(server)] == ["create"]


@pytest.mark.slow
def test_a_reboot_shuts_a_vm_down_and_leaves_a_stopped_child_off(cloud, make, zone, host):
    stopped, vm = make.running(zone), guests.VM.start(make, zone, guests.COUNT_BOOTS)
    cloud.owner.compute.stop_server(stopped)
    cloud.settled(stopped, "SHUTOFF")
    cloud.console_with(vm, "boot 1", 200)

    reboot(cloud)

    cloud.host_with(host, "READY")
    assert "init: shutting down" in cloud.console_with(vm, "boot 2", 200)
    assert cloud.console(stopped).count("is up as PID 1") == 1


@pytest.mark.slow
def test_a_reboot_keeps_a_volume_until_its_server_has_stopped(cloud, make, vols, zone, host):
    disks = [volumes.mapping(vols.new(mount="/data"))]
    server = make.running(zone, config=volumes.SLOW_TO_STOP, block_device_mapping=disks)
    cloud.console_with(server, "ready")

    reboot(cloud)

    cloud.host_with(host, "READY")
    until(lambda: cloud.console(server).count("ready") == 2)
    assert cloud.exec(server, "cat /data/file") == "last\n"
    assert [each.action for each in cloud.owner.compute.server_actions(server)] == ["create"]


@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["crun", "runc"])
def test_a_containers_group_is_a_delegated_scope_that_keeps_its_limits(
    cloud, make, zone, host, runtime
):
    restart = "systemctl restart nova-nested-agent"
    make.cleanup.callback(
        sh, cloud, f"sed -i /oci_runtime/d /etc/nova-nested/agent.conf; {restart}"
    )
    sh(cloud, f"echo oci_runtime = {runtime} >>/etc/nova-nested/agent.conf; {restart}")
    until(lambda: cloud.agent_status(MACHINE)["agent"] == "connected")
    cloud.host_with(host, "READY")
    server = debian(cloud, make, zone)

    sh(cloud, f"systemctl daemon-reload; systemctl daemon-reexec; {restart}")

    assert "Delegate=yes" in sh(cloud, f"systemctl show nova-nested-{server.id}.scope")
    limits = "cd /sys/fs/cgroup; cat memory.max cpu.max || cat */memory.limit_in_bytes */cpu.cfs_q*"
    assert {str(256 * 2**20), "100000"} <= set(cloud.in_guest(server, limits).split())
    until(lambda: cloud.agent_status(MACHINE)["agent"] == "connected")
    assert cloud.admin.compute.get_server_diagnostics(server).memory_details["used"]
    sh(cloud, LXCFS)
    make.cleanup.callback(sh, cloud, "systemctl stop views")
    until(lambda: cloud.exec(server, "nproc; free -m").split()[:9:8] == ["1", "256"])
    greedy = make.server(zone, config="command: [awk, 'BEGIN { while (1) a = a a 1 }']")
    cloud.console_with(greedy, "status 137, out of memory.")
    failing = make.server(zone, config="command: [sh, -c, 'exit 3']")
    cloud.console_with(failing, "status 3.")


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["http", "socks5h"])
def test_joining_again_changes_the_proxy_and_no_user_can_read_it(cloud, make, zone, host, scheme):
    proxy = proxies.start(make)
    make.cleanup.callback(join, cloud, host, "https_proxy=")
    login = "me:secret@" * (scheme == "http")

    assert "Changed the proxy" in join(
        cloud, host, f"https_proxy={scheme}://{login}{proxy.address}"
    )
    assert "Changed" not in join(cloud, host)

    # The trial, and the link.
    until(lambda: len(proxy.asked) == 2)
    cloud.host_with(host, "READY")
    make.delete_server(make.running(zone, networks="none"))
    readable = "systemctl show nova-nested-agent; nova-nested-agent status; cat /proc/*/cmdline"
    assert "secret" not in sh(cloud, f"{readable}; cat /etc/systemd/system/nova-*.service", ok=None)


@pytest.mark.slow
def test_the_first_releases_unit_gains_the_new_ones_and_loses_the_proxy(cloud, make, host):
    proxy = proxies.start(make)
    make.cleanup.callback(join, cloud, host, "https_proxy=")
    as_released = f"""
        systemctl disable --now nova-nested-servers
        cd /etc/systemd/system; rm -r nova-nested-servers.service nova-nested-.scope.d
        sed -i '/^ExecStart/a Environment="https_proxy=http://me:secret@{proxy.address}"' \\
            nova-nested-agent.service
        sed -i 's/,"proxy":"[^"]*"//' /var/lib/nova-nested-agent/identity.json
        systemctl daemon-reload; systemctl start nova-nested-agent
    """

    sh(cloud, as_released)
    until(lambda: len(proxy.asked) == 1)
    sh(cloud, "systemctl is-active nova-nested-servers; systemctl restart nova-nested-agent")

    until(lambda: len(proxy.asked) == 2)
    assert "secret" not in sh(cloud, "systemctl show nova-nested-agent")


@pytest.mark.slow
def test_leaving_takes_the_units_away(cloud, host):
    cloud.agent(MACHINE, "leave")

    assert sh(cloud, "systemctl list-units --all --no-legend 'nova-nested*'") == ""
    assert sh(cloud, "find /etc/systemd/system -name 'nova-nested*.*e' -o -name order.conf") == ""


@pytest.mark.slow
def test_the_agent_is_upgraded_and_rolled_back_while_a_server_runs_on(cloud, make, zone, host):
    def never_connects(tree):
        with (tree / runtime.SITE / "nova_nested/agent/daemon/connection.py").open("a") as file:
            file.write("Connection.keep = lambda self: asyncio.Event().wait()\n")

    def runs(version):
        until(lambda: cloud.host(host).agent_version == version)
        cloud.host_with(host, "READY")
        assert sh(cloud, "readlink /opt/nova-nested/current") == f"{version}\n"
        assert cloud.exec(server, "cat /dev/shm/mark") == "kept\n"

    server, upgrade = make.running(zone), ("nested", "host", "upgrade", host.id, "--wait")
    cloud.exec(server, "echo kept >/dev/shm/mark")
    before = agent_packages.listed_in(cloud.lab.packages)
    make.cleanup.callback(build.publish, before.values(), cloud.lab.packages)

    agent_package.publish(cloud.lab, "91")
    assert "does not let the cloud upgrade" in cloud.openstack("owner", *upgrade, ok=False)
    assert "to 91." in cloud.agent(MACHINE, "upgrade")
    runs("91")

    cloud.agent(MACHINE, "upgrade", "--allow-cloud", "yes")
    until(lambda: cloud.host(host).allows_upgrades)
    agent_package.publish(cloud.lab, "92", never_connects)
    assert "did not connect within 60 s" in cloud.openstack("owner", *upgrade, ok=False)
    runs("91")

    agent_package.publish(cloud.lab, "93")
    assert "done" in cloud.openstack("owner", *upgrade)
    runs("93")

    reboot(cloud)
    until(lambda: cloud.agent_status(MACHINE)["agent"] == "connected")
    assert "/93/" in sh(cloud, f"readlink /proc/{cloud.agent_status(MACHINE)['pid']}/exe")


@pytest.mark.slow
def test_an_applications_features_work_with_the_packages_python(cloud, make, zone, host, tmp_path):
    """Each has a helper program or a library of its own."""
    config = """
command: [sh, -c, 'trap exit TERM; echo serves $WORD; httpd -f -p 0.0.0.0:80 -h /data & wait']
volumes: [/data]
ports: ['8080:80']
healthcheck: {test: [CMD, wget, -qO-, 'http://127.0.0.1/'], interval: 1s, start_period: 5m}
restart: always"""
    server, ours = make.running(zone, config=config), cloud.owner.nested_compute
    (page := tmp_path / "index.html").write_text("kept")

    def published():
        return sh(cloud, "curl -sm 3 --noproxy '*' http://127.0.0.1:8080/", ok=None)

    ours.copy_to_server(server, str(page), "/data")
    ours.wait_for_update(ours.update_server(server, env={"WORD": "again"}))
    later = make.running(zone)

    assert (published(), ours.get_server(server.id).health) == ("kept", "healthy")
    assert b"serves again" in b"".join(ours.server_logs(server))
    until(lambda: later.name in cloud.exec(server, "cat /etc/hosts"))
    backup = ours.create_backup(server)
    make.cleanup.callback(ours.delete_backup, backup)
    until(lambda: ours.get_backup(backup.id).status == "AVAILABLE", 180)
    sh(cloud, "systemctl restart nova-nested-agent")
    assert published() == "kept"
    cloud.host_with(host, "READY")
