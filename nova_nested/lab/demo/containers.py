"""Two hosts, two containers, and what keeps strangers off them."""

import json
import re

from nova_nested.lab import layout
from nova_nested.lab.demo.stage import Stage

_HOSTS = ("host-1", "host-2")
_ADDRESSES = {"ping": f"{layout.DATA_PREFIX}.201", "pong": f"{layout.DATA_PREFIX}.202"}
_TINY = "--image busybox --flavor tiny"
_PING = """#!/bin/sh
until ping -c 1 -W 1 {peer} >/dev/null; do sleep 1; done
ping -c 1 {peer} | grep 'bytes from'
"""


def play(stage: Stage) -> None:
    stage.heading("The cloud's own compute node is a fake one. All else is real.")
    before = stage.cloud_contents()
    zone = _delegate(stage)
    _boot(stage, zone)
    _look_from_outside(stage, zone)
    _try_the_checks(stage)
    _restart(stage)
    _take_down(stage, before)


def _delegate(stage: Stage) -> str:
    stage.heading("1. A project makes a zone and delegates two hosts to it")
    zone = stage.openstack("owner", "nested zone create edge -f value -c availability_zone")
    for host in _HOSTS:
        line = f"nested host delegate edge --external {host} -f value -c join_token"
        stage.on(host, f"nova-nested-agent join {stage.openstack('owner', line)}")
    for host in _HOSTS:
        stage.openstack("owner", f"nested host show {host} --wait", quiet=True)
    stage.openstack("owner", "nested host list")
    return zone


def _boot(stage: Stage, zone: str) -> None:
    stage.heading("2. The ordinary Nova API puts a container on each, and they ping each other")
    group = stage.openstack(
        "owner", "server group create --policy anti-affinity apart -f value -c id"
    )
    network = stage.openstack("owner", "network show lab -f value -c id", quiet=True)
    peers = dict(zip(_ADDRESSES, reversed(_ADDRESSES.values()), strict=True))
    for name, address in _ADDRESSES.items():
        stage.file(f"{name}.sh", _PING.format(peer=peers[name]))
        stage.openstack(
            "owner",
            f"server create --availability-zone {zone} {_TINY} --hint group={group} "
            f"--nic net-id={network},v4-fixed-ip={address} --user-data {name}.sh "
            f"--wait {name} -f value -c status",
        )
    tree = stage.openstack("owner", "nested zone tree")
    stage.expect(tree.count("vCPUs 1 used") == 2, "one container on each host")
    for name in _ADDRESSES:
        stage.console_line(name, f"bytes from {peers[name]}")


def _look_from_outside(stage: Stage, zone: str) -> None:
    stage.heading("3. To another project the zone does not exist")
    listed = stage.openstack("other", "availability zone list --compute -f value")
    stage.expect(zone not in listed, "the zone to be hidden")
    answers = {
        re.sub(r"req-[0-9a-f-]+", "", stage.openstack("other", line, fails=True))
        for name in (zone, "no-such-zone")
        for line in [f"server create --availability-zone {name} {_TINY} --network lab spy"]
    }
    stage.expect(len(answers) == 1, "the same answer for both zones")


def _try_the_checks(stage: Stage) -> None:
    stage.heading("4. Servers that do not name the zone stay out, even when the cloud is full")
    stage.openstack(
        "owner",
        "server create --image busybox --flavor huge --no-network --wait filler -f value -c status",
    )
    for name, zone in (("no-zone", ""), ("zone-nova", "--availability-zone nova")):
        stage.openstack(
            "owner", f"server create {zone} {_TINY} --no-network --wait {name}", fails=True
        )
        shown = json.loads(stage.openstack("owner", f"server show {name} -f json", quiet=True))
        print(shown["fault"]["message"])
        stage.expect("No valid host" in shown["fault"]["message"], "no host to take the server")


def _restart(stage: Stage) -> None:
    stage.heading("5. Containers outlive a restart of the agent and of the compute service")
    log = stage.openstack("owner", "console log show ping", quiet=True)
    processes = [stage.on(host, "pgrep --exact init") for host in _HOSTS]
    for host in _HOSTS:
        status = stage.on(host, "nova-nested-agent status", quiet=True)
        stage.on(host, f"kill {status.partition('pid: ')[2].split()[0]}")
    stage.lab_command("restart nested-compute")
    listing = "nested host list --status READY -f value -c Name"
    stage.until(
        "both hosts", lambda: len(stage.openstack("owner", listing, quiet=True).split()) == 2
    )
    stage.expect(
        processes == [stage.on(host, "pgrep --exact init") for host in _HOSTS], "the same inits"
    )
    stage.openstack("owner", "server list --name ^p -c Name -c Status -c Networks")
    stage.expect(
        log == stage.openstack("owner", "console log show ping", quiet=True), "no new boot"
    )


def _take_down(stage: Stage, before: list[str]) -> None:
    stage.heading("6. Taking it all down leaves Nova, Placement and the hosts as they were")
    stage.openstack("owner", "server delete --wait ping pong filler no-zone zone-nova")
    stage.openstack("owner", "server group delete apart")
    stage.openstack("owner", f"nested host reclaim --wait {' '.join(_HOSTS)}")
    stage.openstack("owner", "nested zone delete --wait edge")
    stage.expect(stage.cloud_contents() == before, "the cloud to be as before")
    for host in _HOSTS:
        stage.expect(not stage.on(host, "find /run/host/state -type f"), "no file on the host")
