import subprocess
import sys

from nova_nested.client import bootstrap, tree
from nova_nested.client.commands import base
from nova_nested.client.resources import Child, Host, Zone

SIZE = {"vcpus": 1, "memory_mb": 512, "disk_gb": 2}


def test_the_tree_hangs_a_host_under_its_parent():
    zones = [Zone(id=name, name=name, availability_zone="az", status="READY") for name in "ab"]
    capacity = {"vcpus": 4, "memory_mb": 1024, "disk_gb": 3}
    hosts = [
        Host(id=name, name=name, zone_id=zone, parent_id=parent, status="READY", capacity=capacity)
        for name, zone, parent in (("low", "a", None), ("high", "b", "vm"))
    ]
    children = [Child(id=name, name=name, status="ACTIVE", size=SIZE) for name in ("vm", "db")]

    assert tree.Forest(zones, hosts, {"low": children}).draw().splitlines() == [
        "zone a (az) READY",
        "└─ host low READY: vCPUs 2 used, 2 free; MiB 1024 used, 0 free; GiB 4 used, 0 free",
        "   ├─ server vm ACTIVE: 1 vCPUs, 512 MiB, 2 GiB",
        "   │  └─ zone b (az) READY",
        "   │     └─ host high READY: vCPUs 0 used, 4 free; MiB 0 used, 1024 free; "
        "GiB 0 used, 3 free",
        "   └─ server db ACTIVE: 1 vCPUs, 512 MiB, 2 GiB",
    ]


def test_the_join_script_hands_the_token_over_as_text(tmp_path):
    fake_agent = tmp_path / "nova-nested-agent"
    fake_agent.write_text('#!/bin/sh\necho "$@"; cat\n')
    fake_agent.chmod(0o755)
    odd = "it's $(id) `id` @OPTIONS@ \\n"

    script = bootstrap.script(Host(join_token=odd))
    shown = subprocess.check_output(
        ["sh"], input=script, text=True, env={"PATH": f"{tmp_path}:/bin"}
    )

    assert shown == f"nova-nested: Joining\njoin -\n{odd}\n"


def test_the_plugin_costs_other_commands_no_import():
    probe = "import sys, nova_nested.client.plugin; print('openstack' in sys.modules)"

    assert subprocess.check_output([sys.executable, "-c", probe], text=True) == "False\n"


def test_a_host_that_reaches_every_network_does_not_show_none():
    def networks(**fields):
        return base.show(Host(**fields), ["networks"])[1][0]

    shown = networks(attachment="tunnel", networks=None)

    assert (shown.human_readable(), shown.machine_readable()) == ("all", None)
    assert networks(attachment="bridge", networks=[]) == []
    assert networks(attachment=None, networks=None) is None


def test_the_progress_of_a_reclaim_repeats_no_advice_from_before_it():
    def progress(reason):
        closed = {"type": "Schedulable", "status": False, "reason": reason, "message": "Advice."}
        return base.why_not_ready(Host(status="RECLAIMING", conditions=[closed]))

    assert (progress("Disconnected"), progress("StillInUse")) == ("", "Advice.")
