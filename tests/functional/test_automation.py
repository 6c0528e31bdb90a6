"""The manual's examples for Python, Ansible and OpenTofu, with the real tools."""

import json
import os
import re
import shutil
import subprocess

import pytest

from nova_nested.lab import layout
from tests.functional import harness

ROOT = harness.HERE.parents[1]
TOOLS = ROOT / ".tools"
# The test hosts have no sshd, so this stands in for ssh. Its last two words are host and command.
SSH = """#!/bin/bash
exec nova-nested-lab on "${@: -2:1}" -- sh -c "${@: -1}"
"""


@pytest.fixture
def run(cloud, tmp_path):
    """As the owner on their own computer, which is in the lab's network."""
    environment = {
        **cloud.lab.environment(),
        "HOME": str(tmp_path),
        layout.FOLDER_VARIABLE: str(cloud.lab.folder),
        "OS_CLIENT_CONFIG_FILE": str(cloud.lab.etc / "clouds.yaml"),
        "OS_CLOUD": "owner",
        "ANSIBLE_COLLECTIONS_PATH": f"{ROOT}{os.pathsep}{TOOLS}",
        "ANSIBLE_PIPELINING": "true",
        "ANSIBLE_SSH_TRANSFER_METHOD": "piped",
        "ANSIBLE_SSH_EXECUTABLE": str(tmp_path / "ssh"),
        "TF_CLI_CONFIG_FILE": str(tmp_path / "tofurc"),
    }

    def command(*words, ok=True):
        done = subprocess.run(
            words, cwd=tmp_path, env=environment, input="", capture_output=True, text=True
        )
        assert (done.returncode == 0) == ok, done.stdout + done.stderr
        return done.stdout

    return command


def changes(output):
    return {
        name: int(n) for name, n in re.findall(r"^(\S+) +: ok=\d+ +changed=(\d+)", output, re.M)
    }


def test_the_python_example(cloud, run):
    shown = run("python", "-c", harness.example("automation", "python"))

    assert shown == "~ zone edge: packing 'spread' -> 'pack'\n"
    assert cloud.owner.nested_compute.find_zone("edge", ignore_missing=True) is None


@pytest.mark.slow
def test_one_playbook_turns_two_bare_hosts_into_a_zone_with_a_running_child(
    cloud, make, run, tmp_path
):
    machines, ours = ("host-5", "host-6"), cloud.owner.nested_compute
    (tmp_path / "ssh").write_text(SSH)
    (tmp_path / "ssh").chmod(0o755)
    (tmp_path / "site.yml").write_text(harness.example("automation", "yaml"))
    lines = "".join(f"{each} ansible_user=root\n" for each in machines)
    (tmp_path / "inventory").write_text(f"[machines]\n{lines}")
    play = ("ansible-playbook", "-v", "-i", "inventory", "site.yml")
    for each in machines:
        cloud.on(each, "rm", "-rf", "/opt/nova-nested", "/usr/local/bin/nova-nested-agent")

    @make.cleanup.callback
    def undo():
        if server := cloud.owner.compute.find_server("builder"):
            make.delete_server(server)
        for host in filter(None, (ours.find_host(each, True) for each in machines)):
            ours.reclaim_host(host)
            ours.wait_for_delete(host, 1)
            cloud.on(host.name, "sh", "-c", "nova-nested-agent leave --force; true")
        if zone := ours.find_zone("edge", True):
            ours.delete_zone(zone)
            ours.wait_for_delete(zone, 1)

    assert changes(run(*play, "--check")) == dict.fromkeys(("localhost", *machines), 1)
    assert ours.find_zone("edge", ignore_missing=True) is None

    output = run(*play)

    zone = ours.find_zone("edge")
    hosts = {h.name: (h.status, h.reserved_memory_mb) for h in ours.hosts(zone_id=zone.id)}
    assert hosts == dict.fromkeys(machines, ("READY", 512))
    (child,) = ours.servers(zone_id=zone.id)
    assert (child.name, child.status) == ("builder", "ACTIVE")
    cloud.console_with(child, "builder is up")
    assert "nn1_" not in output
    assert set(changes(run(*play)).values()) == {0}

    # A machine that has lost its identity joins again, and a namesake of a live host does not.
    (empty,) = set(machines) - {child.host_name}
    cloud.agent(empty, "leave")
    cloud.host_with(ours.find_host(empty), "UNAVAILABLE")
    usurping = run(*play, "--limit", empty, "-e", f"nested_host_name={child.host_name}", ok=False)
    assert f"Another machine is connected as {child.host_name}" in usurping
    assert changes(run(*play, "--limit", empty)) == {empty: 2}
    assert ours.find_host(empty).status == "READY"


@pytest.mark.slow
def test_each_module_changes_once_and_not_in_check_mode(cloud, run, tmp_path):
    name, other = harness.unique("play"), cloud.other.current_project_id
    pool = {"flavor": "tiny", "image": "busybox", "network": "lab", "size": 0}
    steps = [
        ("zone", {"name": name}),
        ("zone", {"name": name, "packing": "pack"}),
        ("member", {"zone": name, "project": other, "max_vcpus": 2}),
        ("member", {"zone": name, "project": other, "max_vcpus": -1}),
        ("member", {"zone": name, "status": "accepted", "cloud": "other"}),
        ("host", {"zone": name, "name": name, "cpu_ratio": 2}),
        ("host", {"zone": name, "name": name, "state": "drained", "wait": True}),
        ("pool", {"zone": name, "name": name, **pool}),
        ("pool", {"zone": name, "name": name, "heal": True}),
        *((each, {"zone": name, "name": name, "state": "absent"}) for each in ("pool", "host")),
        ("member", {"zone": name, "project": other, "state": "absent"}),
        ("zone", {"name": name, "state": "absent"}),
    ]
    tasks = [
        {f"nova_nested.cloud.{module}": arguments, "register": "r", "check_mode": is_check}
        | {"failed_when": f"r.failed | default(false) or r.changed != {is_change}"}
        for module, arguments in steps
        for is_check, is_change in ((True, True), (False, True), (False, False))
    ]
    refused = {"nova_nested.cloud.zone": {"name": "Not A Name"}, "register": "r"}
    tasks.append(refused | {"failed_when": "'Invalid name' not in r.msg"})
    play = [{"hosts": "localhost", "gather_facts": False, "tasks": tasks}]
    (tmp_path / "site.yml").write_text(json.dumps(play))

    assert changes(run("ansible-playbook", "site.yml")) == {"localhost": 2 * len(steps)}
    assert cloud.owner.nested_compute.find_zone(name, ignore_missing=True) is None
    for module in ("zone", "member", "host", "pool"):
        assert "clouds.yaml" in run("ansible-doc", f"nova_nested.cloud.{module}")
    assert "nested_zone" in run("ansible-doc", "-t", "role", "nova_nested.cloud.delegate")


@pytest.mark.slow
def test_a_forced_reclaim_deletes_only_the_servers_that_the_play_names(cloud, make, run, tmp_path):
    zone = make.zone()
    host = make.host(zone, "host-3")
    both = sorted(make.running(zone, networks="none").id for _ in range(2))
    asked = {"zone": zone.name, "name": host.name, "state": "absent", "force": True, "wait": True}
    tasks = [
        {"nova_nested.cloud.host": asked | more, "register": "r", "check_mode": is_check}
        | {"failed_when": failure}
        for more, is_check, failure in (
            ({}, True, f"r.servers | sort != {both}"),
            ({"servers": both[:1]}, False, "'not those that you confirmed' not in r.msg"),
            ({"servers": both}, False, "r.failed | default(false)"),
        )
    ]
    play = [{"hosts": "localhost", "gather_facts": False, "tasks": tasks}]
    (tmp_path / "site.yml").write_text(json.dumps(play))

    with cloud.agent_down("host-3"):
        cloud.host_with(host, reason="Disconnected")
        run("ansible-playbook", "site.yml")

    assert all(harness.is_gone(cloud.admin.compute.get_server, each) for each in both)


@pytest.mark.slow
def test_opentofu_makes_children_with_the_stock_provider(cloud, zone, host, run, tmp_path):
    home = tmp_path / "mirror/registry.opentofu.org/terraform-provider-openstack"
    home.mkdir(parents=True)
    (provider,) = TOOLS.glob("opentofu/plugins/*/*/openstack")
    shutil.copytree(provider, home / "openstack")
    mirror = f'filesystem_mirror {{\npath = "{tmp_path}/mirror"\n}}'
    (tmp_path / "tofurc").write_text(f"provider_installation {{\n{mirror}\n}}\n")
    (tmp_path / "main.tf").write_text(harness.example("automation", "terraform"))
    tofu, variable = TOOLS / "opentofu/bin/tofu", f"-var=zone={zone.availability_zone}"

    run(tofu, "init")
    try:
        run(tofu, "apply", "-auto-approve", variable)

        children = {each.name: each for each in cloud.owner.nested_compute.children(host.id)}
        assert children.keys() == {"web-0", "web-1"}
        cloud.console_with(children["web-1"], "I am web-1")
        assert "No changes" in run(tofu, "plan", "-detailed-exitcode", variable)
    finally:
        run(tofu, "destroy", "-auto-approve", variable)
    assert not list(cloud.owner.nested_compute.children(host.id))
