"""The manual's examples for Python, Ansible and OpenTofu, with the real tools."""

import json
import os
import re
import subprocess

import pytest

from nova_nested.lab import layout
from tests.functional import archives, backups, harness, opentofu
from tests.functional.manual.own_computer import AtOwnComputer

ROOT = harness.HERE.parents[1]
TOOLS = ROOT / ".tools"
LAB = {"m1.small": "tiny", "private": "lab"}
# The test hosts have no sshd, so this stands in for ssh. Its last two words are host and command.
SSH = """#!/bin/bash
exec nova-nested-lab on "${@: -2:1}" -- sh -c "${@: -1}"
"""
SERVICE = """
command: [sh, -c, 'trap exit TERM; echo serves; sleep 9999 & wait']
healthcheck: {test: 'test -z "$BROKEN"', interval: 1s, retries: 2}
"""


def owners_environment(cloud, tmp_path):
    """As the owner on their own computer, which is in the lab's network."""
    return {
        **cloud.lab.environment(),
        "HOME": str(tmp_path),
        layout.FOLDER_VARIABLE: str(cloud.lab.folder),
        "OS_CLIENT_CONFIG_FILE": str(cloud.lab.etc / "clouds.yaml"),
        "OS_CLOUD": "owner",
        "ANSIBLE_COLLECTIONS_PATH": f"{ROOT}{os.pathsep}{TOOLS}",
        "ANSIBLE_PIPELINING": "true",
        "ANSIBLE_SSH_TRANSFER_METHOD": "piped",
        "ANSIBLE_SSH_EXECUTABLE": str(tmp_path / "ssh"),
    }


@pytest.fixture
def run(cloud, tmp_path):
    environment = owners_environment(cloud, tmp_path)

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


def task(module, arguments, expected, is_check=False):
    """A task that passes only if this holds of its result `r`."""
    checks = {"register": "r", "check_mode": is_check, "failed_when": f"not ({expected})"}
    return {f"nova_nested.cloud.{module}": arguments, **checks}


def failing(module, arguments, words):
    return task(module, arguments, f"{words!r} in r.msg")


def changing_once(*steps):
    return [
        task(module, arguments, f"r is not failed and r.changed == {is_change}", is_check)
        for module, arguments in steps
        for is_check, is_change in ((True, True), (False, True), (False, False))
    ]


def playbook(folder, *tasks):
    """Write a play, and return the command that runs it."""
    play = [{"hosts": "localhost", "gather_facts": False, "tasks": tasks}]
    (folder / "site.yml").write_text(json.dumps(play))
    return "ansible-playbook", "site.yml"


def test_the_python_example(cloud, tmp_path):
    reader = AtOwnComputer("tenants/python", tmp_path, owners_environment(cloud, tmp_path))

    reader.follow()

    assert cloud.owner.nested_compute.find_zone("trial", ignore_missing=True) is None
    reader.finish()


@pytest.mark.slow
def test_one_playbook_turns_two_bare_hosts_into_a_zone_with_a_running_child(
    cloud, make, run, tmp_path
):
    machines, ours = ("host-5", "host-6"), cloud.owner.nested_compute
    (tmp_path / "ssh").write_text(SSH)
    (tmp_path / "ssh").chmod(0o755)
    environment = owners_environment(cloud, tmp_path) | {"ANSIBLE_VERBOSITY": "1"}
    values = LAB | {"edge-1": machines[0], "edge-2": machines[1]}
    reader = AtOwnComputer("tenants/ansible", tmp_path, environment, values)
    reader.follow("Install the collection")
    for _ in ("inventory", "site.yml"):
        reader.follow_next("Turn machines into a zone")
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

    output = reader.follow("Turn machines into a zone")

    reader.skip("Deploy a new version of a container", "The test of a service follows it.")
    reader.finish()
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
    refused = failing("zone", {"name": "Not A Name"}, "Invalid name")

    assert changes(run(*playbook(tmp_path, *changing_once(*steps), refused))) == {
        "localhost": 2 * len(steps)
    }
    assert cloud.owner.nested_compute.find_zone(name, ignore_missing=True) is None
    for module in ("zone", "member", "host", "pool"):
        assert "clouds.yaml" in run("ansible-doc", f"nova_nested.cloud.{module}")
    assert "nested_zone" in run("ansible-doc", "-t", "role", "nova_nested.cloud.delegate")


@pytest.mark.slow
def test_a_task_with_its_own_connection_options_gets_a_script_that_joins(
    cloud, make, run, tmp_path
):
    zone, name = make.zone(), harness.unique("host")
    entry = json.loads((cloud.lab.etc / "clouds.yaml").read_text())["clouds"]["owner"]
    options = {"auth": entry["auth"], "auth_type": "password", "ca_cert": entry["cacert"]}
    asked = {"zone": zone.name, "name": name, "attachment": "bridge", **options}
    save = {"content": "{{ r.join_script }}", "dest": str(tmp_path / "script")}
    tasks = [
        task("host", asked | {"region_name": "Nowhere"}, "'Nowhere' in r.msg"),
        task("host", asked | {"region_name": entry["region_name"]}, "r.changed"),
        {"ansible.builtin.copy": save},
    ]

    run("env", "-u", "OS_CLOUD", "-u", "OS_CLIENT_CONFIG_FILE", *playbook(tmp_path, *tasks))

    make.adopt_host(host := cloud.owner.nested_compute.find_host(name), "host-3")
    script = (tmp_path / "script").read_text()
    assert "********" not in script
    cloud.on("host-3", "sh", feed=script)
    cloud.host_with(host, "READY")


@pytest.mark.slow
def test_a_service_is_deployed_moved_and_restored_and_its_secret_never_shows(
    cloud, make, run, tmp_path
):
    ours, zone, secret = cloud.owner.nested_compute, make.zone(), harness.unique("s3cret")
    first, second = make.host(zone, "host-3"), make.host(zone, "host-4")
    hint = {"nested_host": first.name}
    server = make.running(zone, name="db", config=SERVICE, networks="none", scheduler_hints=hint)
    built = archives.built(cloud, tmp_path / "new", "echo new >root/version; layered")
    image = make.image(built, hw_vm_mode="exe")
    make.cleanup.callback(backups.remove_all, make, server)
    telling = {"ANSIBLE_VERBOSITY": "3", "ANSIBLE_DIFF_ALWAYS": "1"}
    environment = owners_environment(cloud, tmp_path) | telling
    values = {"postgres-2": image, "change-me": secret}
    reader = AtOwnComputer("tenants/ansible", tmp_path, environment, values)
    for _ in ("deploy.yml", "vars.yml"):
        reader.follow_next("Deploy a new version of a container")
    deploy = ("ansible-playbook", "-vvv", "--diff", "-e", "@vars.yml", "deploy.yml")

    outputs = [run(*deploy, "--check")]
    assert not list(ours.backups(server_id=server.id)) and not ours.get_server(server).last_update
    outputs += [reader.follow("Deploy a new version of a container"), run(*deploy)]

    assert [changes(each)["localhost"] for each in outputs] == [3, 3, 0]
    assert all("env.PASSWORD" in each for each in outputs[:2])
    assert not [line for each in outputs for line in each.splitlines() if secret in line]
    assert all(server.id in each for each in outputs)
    assert cloud.exec(server, "echo $(cat /version) $PASSWORD").split() == ["new", secret]

    (tmp_path / "page").write_text("Grüße")
    db, backup = {"name": "db"}, f"db-before-{image}"
    to = db | {"src": str(tmp_path / "page"), "dest": "/page"}
    back = db | {"src": "/page", "dest": str(tmp_path / "back"), "direction": "from"}
    nightly = {"name": "nightly", "replace": True}
    described = "r.server.settings.env_names == ['PASSWORD', 'WORKERS'] and 'Z serves' in r.log"
    output = run(
        *playbook(
            tmp_path,
            task("server_info", db | {"log_lines": 5}, f"r.server.health and {described}"),
            failing("server_update", db | {"env": {"BROKEN": "yes"}}, "health check"),
            failing("backup_schedule", nightly | {"keep": 0}, "keep"),
            failing("backup_restore", db | {"backup": backup}, "was not restored from"),
            *changing_once(
                ("server_copy", to),
                ("server_copy", back),
                ("server_move", db | {"host": second.name}),
                ("backup_schedule", nightly | {"keep": 3}),
                ("backup_restore", {"backup": backup, "name": "db-restored"}),
            ),
            task("backup_info", {"server": "db"}, "r.backups and r.schedules[-1].keep == 3"),
            task("backup", {"name": backup, "state": "absent"}, "r.changed"),
            task("zone", {"name": zone.name, "heal": True}, "r.zone.heal"),
            task(
                "host",
                {"name": first.name, "zone": zone.name, "members_may_publish": True},
                "r.host.members_may_publish",
            ),
        ),
        "-vvv",
    )

    assert secret not in output
    assert (tmp_path / "back").read_text() == "Grüße"
    assert ours.get_server(server).host_id == second.id
    assert "PASSWORD" not in ours.find_server("db-restored").settings["env"]
    assert not list(ours.backups(name=backup))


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

    with cloud.agent_down("host-3"):
        cloud.host_with(host, reason="Disconnected")
        run(*playbook(tmp_path, *tasks))

    assert all(harness.is_gone(cloud.admin.compute.get_server, each) for each in both)


@pytest.mark.slow
def test_opentofu_makes_children_with_the_stock_provider(cloud, zone, host, tmp_path):
    tofu, variable = opentofu.in_lab(cloud, tmp_path), f"-var=zone={zone.availability_zone}"
    values = LAB | {"edge-8944b357": zone.availability_zone}
    reader = AtOwnComputer("tenants/opentofu", tmp_path, tofu.terminal(), values)

    try:
        reader.follow("Create servers in an existing zone")

        children = {each.name: each for each in cloud.owner.nested_compute.children(host.id)}
        assert children.keys() == {"web-0", "web-1"}
        cloud.console_with(children["web-1"], "I am web-1")
        assert "No changes" in tofu("plan", "-detailed-exitcode", variable)
    finally:
        tofu("destroy", "-auto-approve", variable)
    assert not list(cloud.owner.nested_compute.children(host.id))
