"""The pages on hosts: adding one, upgrading its agent, and finding why it is offline."""

import re
import shutil

import pytest

from nova_nested.client import bootstrap
from nova_nested.cmd.agent_package import build
from nova_nested.common import agent_packages
from nova_nested.lab import agent_package
from tests.functional import proxies
from tests.functional.harness import unique, until
from tests.functional.manual import machines
from tests.functional.manual.reader import on_machine

pytestmark = pytest.mark.slow

WITH_SYSTEMD = "host-5"
# A stand-in that waits a moment, so that the reboot does not kill the terminal that asked for it.
DELAYED = """
systemctl() { systemd-run --on-active=2 --timer-property=AccuracySec=100ms systemctl "$@"; }
"""


@pytest.fixture
def no_agent(cloud, make):
    """The machine with systemd starts without an agent, and keeps none that a test has built."""
    remove = (WITH_SYSTEMD, "rm", "-rf", "/opt/nova-nested", "/usr/local/bin/nova-nested-agent")
    cloud.on(*remove)
    make.cleanup.callback(cloud.on, *remove)


@pytest.fixture
def joined(cloud, make, no_agent):
    zone = make.zone()
    host = make.host(zone)
    make.adopt_host(host, WITH_SYSTEMD)
    cloud.on(WITH_SYSTEMD, "sh", feed=bootstrap.script(host))
    cloud.host_with(host, "READY")
    return zone, host


def test_each_way_of_adding_a_host(cloud, make, read, tmp_path, no_agent):
    ours, zone, proxy = cloud.owner.nested_compute, make.zone(), proxies.start(make)
    parent = make.running(flavor="small")
    places = {"edge-1": WITH_SYSTEMD, **{f"edge-{n + 1}": f"host-{n}" for n in range(1, 5)}}
    machines.clean_up_after(make, zone.name, *places.values())
    names = {"edge-1": unique("host"), "edge-2": parent.name, "edge-3": unique("host")}
    reader = read(
        "tenants/hosts",
        {f"{name}#": on_machine(cloud.lab, machine) for name, machine in places.items()},
        values={"edge": zone.name, "proxy.example.com:3128": proxy.address} | names,
        functions=machines.ssh_to(make, "host-1") + DELAYED,
    )
    reader.values |= machines.GATEWAY

    def follow_with_join_command(heading):
        reader.values["JOIN_COMMAND"] = machines.join_command(reader.follow_next(heading))
        return reader.follow(heading)

    assert "Unpacking the agent" in follow_with_join_command("Add a machine of your own")
    host = ours.find_host(names["edge-1"])
    server = make.running(zone)
    reader.values["web"] = server.name
    reader.follow("Check what a host can run", "Reserve resources or overcommit")
    assert (cloud.host(host).reserved_memory_mb, cloud.host(host).cpu_ratio) == (1024, 1)

    reader.follow_next("Reboot a host")
    until(lambda: re.search(rf"{WITH_SYSTEMD} +stopped", cloud.run("status", ok=None)), 150)
    cloud.run("start", WITH_SYSTEMD)
    until(lambda: cloud.console_on_host(WITH_SYSTEMD, server).count("is up as PID 1") == 2)
    reader.follow("Reboot a host")

    follow_with_join_command("Join a host again")
    assert cloud.host(host).key_fingerprint != host.key_fingerprint
    assert cloud.server(server).status == "ACTIVE"

    reader.follow("Add a Nova server")
    assert ours.find_host(parent.name).parent_id == parent.id

    reader.follow_next("Join with a script")
    shutil.copy(tmp_path / "join.sh", cloud.lab.machine(places["edge-3"]))
    reader.type("cd /run/host", "edge-3#")
    reader.follow("Join with a script")
    cloud.host_with(ours.find_host(names["edge-3"]), "READY")

    for heading in ("Join through a proxy", "Join without a package mirror"):
        invited = ours.delegate_host(zone_id=zone.id, name=unique("host"))
        reader.values["JOIN_COMMAND"] = bootstrap.command(invited)
        reader.follow(heading)
        cloud.host_with(invited, "READY")
    assert proxy.asked
    reader.finish()


def test_upgrading_an_agent_and_going_back(cloud, make, read, joined):
    zone, host = joined
    before = agent_packages.listed_in(cloud.lab.packages)
    make.cleanup.callback(build.publish, before.values(), cloud.lab.packages)
    reader = read(
        "tenants/upgrading-agents",
        {"#": on_machine(cloud.lab, WITH_SYSTEMD)},
        values={"edge": zone.name, "edge-1": host.name},
    )

    def runs(version):
        until(lambda: cloud.host(host).agent_version == version)

    agent_package.publish(cloud.lab, "1.1.0")
    reader.follow("See whether a host needs an upgrade", "Upgrade on the machine")
    runs("1.1.0")

    reader.follow_next("Upgrade from the cloud")
    agent_package.publish(cloud.lab, "1.2.0")
    until(lambda: cloud.host(host).allows_upgrades)
    reader.follow("Upgrade from the cloud")
    runs("1.2.0")

    reader.follow("Go back to the previous version")
    runs("1.1.0")
    reader.finish()


def test_finding_why_a_host_is_offline_and_bringing_it_back(cloud, read, joined):
    zone, host = joined
    reader = read(
        "troubleshooting/hosts",
        {"#": on_machine(cloud.lab, WITH_SYSTEMD)},
        values={"edge": zone.name, "edge-1": host.name} | machines.GATEWAY,
    )
    cloud.on(WITH_SYSTEMD, "systemctl", "stop", "nova-nested-agent")
    cloud.host_with(host, "UNAVAILABLE", "Disconnected")

    reader.follow("A host is not READY", "A host is offline", fails=["nova-nested-agent status"])
    reader.follow("The machine cannot reach the gateway", "The agent is not running")

    heading, key = "The host's certificate has expired", cloud.host(host).key_fingerprint
    reader.values["JOIN_COMMAND"] = machines.join_command(reader.follow_next(heading))
    reader.follow(heading, "A zone is in ERROR")
    assert cloud.host(host).key_fingerprint != key
    reader.finish()
