"""Application images, which behave as under Docker."""

import base64
import fnmatch
import json
import re
import shutil

import pytest
from openstack import exceptions

from tests.functional import archives, harness, postgres
from tests.functional.harness import until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("host")]

IDLE = "echo ready; while :; do sleep 99 & wait $!; done"
# It has no /etc/hosts, and its resolv.conf leads to a resolver that it does not have.
APPLICATION = """
    echo app:x:101:102::/tmp:/bin/sh >>root/etc/passwd
    printf 'app:x:102:\\nstaff:x:50:other,app\\n' >root/etc/group
    ln -s ../run/systemd/resolve/stub-resolv.conf root/etc/resolv.conf
    layered --config.entrypoint sh --config.entrypoint -c --config.cmd 'echo as built' \\
        --config.env KEPT=image --config.env CHANGED=image
"""
COUNT_STARTS = "echo x >>/starts; starts=$(wc -l </starts); echo start $starts"
# Podman's own files go nowhere but to the test host's /run.
PODMAN = """
    mount -t tmpfs tmpfs /var/lib
    podman --storage-driver vfs --cgroup-manager cgroupfs --events-backend none --runtime runc \\
        --network-config-dir /run/tmp/networks \\
        run --quiet --rm --tty --network none oci-archive:/run/host/probe.tar
"""


@pytest.fixture(scope="module")
def application(cloud, make_for_module, tmp_path_factory):
    file = archives.built(cloud, tmp_path_factory.mktemp("application"), APPLICATION)
    return make_for_module.image(file, hw_vm_mode="exe")


@pytest.fixture
def run(make, zone, application):
    def started(script, more="", **fields):
        config = f"command: [{json.dumps(script)}]\n{more}"
        return make.server(zone, image=application, config=config, **fields)

    return started


def actions(cloud, server):
    return [each.action for each in cloud.owner.compute.server_actions(server)]


@pytest.mark.in_ci
def test_user_data_sets_an_application_up_and_it_has_what_docker_gives(cloud, run):
    script = f"""
        echo "$KEPT $CHANGED $PIN in $PWD as $(id -u):$(id -G) at $HOME"
        echo page >/tmp/index.html; httpd -p 80 -h /tmp
        echo $(wget -qO- localhost; wget -qO- $HOSTNAME; head -c 1 /config-drive/o*/l*/user_data)
        trap 'echo got 38' 38; trap 'echo got TERM; sleep 6; exit' TERM; {IDLE}
    """
    variables = 'env: {CHANGED: user, PIN: 0123, SECRET: "it\'s $HOME; é"}'
    server = run(script, f"{variables}\nuser: app\nworkdir: /srv/new")

    log = cloud.console_with(server, "ready")
    assert "image user 0123 in /srv/new as 101:102 50 at /tmp\n" in log
    assert "page page #\n" in log
    assert cloud.exec(server, 'echo "$SECRET"') == "it's $HOME; é\n"
    cloud.owner.compute.stop_server(server)
    cloud.settled(server, "SHUTOFF")
    assert cloud.console(server).endswith("ready\ngot TERM\n")


def test_an_application_is_stopped_by_its_stop_signal(cloud, make, zone, tmp_path):
    script = f"trap 'echo got QUIT; exit' QUIT; trap 'echo got TERM; exit' TERM; {IDLE}"
    file = archives.built(cloud, tmp_path, "layered --config.stopsignal SIGQUIT")
    config = f"command: [sh, -c, {json.dumps(script)}]"
    server = make.running(zone, image=make.image(file, hw_vm_mode="exe"), config=config)
    cloud.console_with(server, "ready")
    # The next agent must know it too.
    cloud.kill_agent("host-1")

    cloud.owner.compute.stop_server(server)

    cloud.settled(server, "SHUTOFF")
    assert cloud.console(server).endswith("got QUIT\n")


@pytest.mark.parametrize("command", ["[sh, -c, sleep 999]", "[/sbin/init]"])
def test_a_resolver_file_that_leads_nowhere_is_made(cloud, make, zone, application, command):
    network = cloud.admin.network
    (subnet,) = network.subnets(network_id=cloud.network.id)
    network.update_subnet(subnet.id, dns_nameservers=["192.0.2.53"])
    make.cleanup.callback(network.update_subnet, subnet.id, dns_nameservers=subnet.dns_nameservers)

    server = make.running(zone, image=application, config=f"entrypoint: {command}")

    assert cloud.exec(server, "tail -n 1 /etc/resolv.conf") == "nameserver 192.0.2.53\n"


def test_a_mistake_in_the_user_data_is_named_before_anything_is_built(cloud, make, zone, run):
    with pytest.raises(exceptions.BadRequestException, match="line 3: restart must be never"):
        run("true", "restart: sometimes")
    assert list(cloud.owner.compute.servers()) == []

    server = run(IDLE)
    mistake = base64.b64encode(b"\xef\xbb\xbf#container-config\r\nenviron: {}\r\n").decode()
    with pytest.raises(exceptions.BadRequestException, match="line 2: there is no such key"):
        cloud.owner.compute.rebuild_server(server.id, server.image.id, user_data=mistake)
    assert "has no user nobody" in run("true", "user: nobody").fault["message"]
    assert (
        "is for containers"
        in make.server(zone, image="debian-vm", flavor=make.flavor(disk=2), config="{}").fault[
            "message"
        ]
    )


def test_only_a_system_takes_cloud_config(make, zone, application):
    data = base64.b64encode(b"#cloud-config\npackages: [git]\n").decode()

    fault = make.server(zone, image=application, user_data=data, networks="none").fault["message"]

    assert fault.endswith(
        "Start the user data with the line #container-config, and use that format."
    )
    make.running(zone, user_data=data, networks="none")


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("exit 3", "exited with status 3."),
        ("sleep 1; exec awk 'BEGIN { while (1) a = a a 1 }'", "status 137, out of memory."),
    ],
    ids=["status", "memory"],
)
def test_its_user_sees_why_an_application_has_ended(cloud, run, script, words):
    server = run(script)

    cloud.settled(server, "SHUTOFF")

    assert cloud.console(server).endswith(f"{words}\n")
    assert words in cloud.errors(server)


def test_an_application_is_restarted_while_it_fails_with_longer_and_longer_waits(cloud, run):
    server = run(f"{COUNT_STARTS}; [ $starts -ge 5 ]", "restart: on-failure")

    cloud.settled(server, "SHUTOFF")

    log = cloud.console(server)
    assert re.findall(r"status 1\. It starts again in (\S+) s", log) == ["0.1", "0.2", "0.4", "0.8"]
    assert log.endswith("start 5\nnova-nested: The container exited with status 0.\n")
    assert sorted(actions(cloud, server)) == ["create", "exited", "restarted", "stop"]


def test_always_holds_without_the_agent_and_yields_to_a_stop(cloud, host, run):
    server = run(
        f"{COUNT_STARTS}; [ $starts -gt 1 ] || {{ trap exit TERM; {IDLE}; }}", "restart: always"
    )
    cloud.console_with(server, "ready")

    with cloud.agent_down("host-1"):
        cloud.agent("host-1", "exec", server.id, "kill", "1", ok=None)
        cloud.host_with(host, "UNAVAILABLE")
        until(lambda: "start 3" in cloud.console_on_host("host-1", server))

    cloud.host_with(host, "READY")
    cloud.console_with(server, "start 7")
    assert (cloud.server(server).status, cloud.server(server).power_state) == ("ACTIVE", 1)
    cloud.owner.compute.stop_server(server)
    log = cloud.console(cloud.settled(server, "SHUTOFF"))
    cloud.on("host-1", "sleep", re.findall(r"again in (\S+) s", log)[-1])
    assert cloud.console(server) == log


def test_a_snapshot_of_an_application_is_one_too(cloud, make, zone, run):
    compute = cloud.owner.compute
    snapshot = compute.create_server_image(run(IDLE), harness.unique("snapshot"), wait=True)
    make.cleanup.callback(cloud.owner.image.delete_image, snapshot.id)

    copy = make.server(zone, image=snapshot.id, config="command: [echo $KEPT and more]")

    cloud.console_with(copy, "image and more\n")


def test_each_difference_from_podman_is_in_the_manual(cloud, make, zone, tmp_path):
    shutil.copy(harness.HERE / "probe.sh", tmp_path)
    script = "mv probe.sh root; layered --config.cmd sh --config.cmd /probe.sh --config.env A=b"
    shutil.copy(
        file := archives.built(cloud, tmp_path, script), cloud.lab.machine("host-2") / "probe.tar"
    )
    page = (harness.HERE.parents[1] / "doc/source/reference/containers.md").read_text()
    table = page.partition("## Differences from podman")[2].partition("\n## ")[0]
    listed = re.findall(r"`(\w+:\S+)`", " ".join(re.findall(r"(?m)^\|([^|]*)", table)))

    outputs = (
        cloud.console_with(make.server(zone, image=make.image(file, hw_vm_mode="exe")), "\nend"),
        cloud.on("host-2", "unshare", "--mount", "sh", "-ec", PODMAN),
    )

    ours, podmans = (dict(re.findall(r"(?m)^(\w+:\S+) (.*?)\r?$", each)) for each in outputs)
    differing = {k: (ours.get(k), podmans.get(k)) for k, _ in ours.items() ^ podmans.items()}
    assert len(ours.items() & podmans.items()) > 50
    unlisted = {
        k: v for k, v in differing.items() if not any(fnmatch.fnmatch(k, p) for p in listed)
    }
    assert not unlisted, "\n".join(f"{key}: {both}" for key, both in sorted(unlisted.items()))


def test_postgresql_takes_its_password_stops_cleanly_and_survives_a_crash(
    cloud, make, zone, tmp_path
):
    image = postgres.image(make, tmp_path)
    config = """
env: {POSTGRES_PASSWORD: 's3cret #1'}
command: [postgres, -c, listen_addresses=*]
restart: on-failure"""
    server = make.running(zone, image=image, flavor=make.flavor(ram=512, disk=2), config=config)
    (port,) = cloud.owner.network.ports(device_id=server.id)

    def query(sql, password="s3cret #1", **options):
        psql = f'psql -h {port.fixed_ips[0]["ip_address"]} -Atc "{sql}"'
        return cloud.exec(server, f"PGPASSWORD='{password}' {psql}", **options)

    cloud.console_with(server, "ready to accept connections")
    query("create table kept as select 42")
    assert "password authentication failed" in query("select 1", "wrong", ok=False)

    cloud.on("host-1", "sh", "-c", f'kill -KILL $(cut -d " " -f 1 {harness.process_file(server)})')
    cloud.console_with(server, "automatic recovery in progress")
    until(lambda: query("table kept", ok=None) == "42\n")
    until(lambda: "status 137. Restarts so far: 1." in cloud.errors(server))

    cloud.owner.compute.stop_server(server)
    cloud.settled(server, "SHUTOFF")
    assert re.search(
        r"fast shutdown request.*system is shut down\n$", cloud.console(server), re.DOTALL
    )


def monitors(cloud):
    return set(cloud.on("host-1", "pgrep", "-f", r"exit_monitor\.py$", ok=None).split())


def test_an_agents_containers_share_a_monitor_which_ends_with_the_last(cloud, host, run):
    until(lambda: not monitors(cloud))
    servers = {status: run(f"trap 'exit {status}' TERM; {IDLE}") for status in (4, 5)}
    assert len(monitors(cloud)) == 1

    cloud.kill_agent("host-1")
    until(lambda: cloud.agent_status("host-1")["agent"] == "connected")
    cloud.host_with(host, "READY")
    for status, server in servers.items():
        cloud.console_with(server, "ready")
        cloud.in_guest(server, "kill 1", ok=None)
        assert cloud.console(cloud.settled(server, "SHUTOFF")).endswith(f"status {status}.\n")

    until(lambda: not monitors(cloud))


def test_killed_helpers_are_replaced_and_leave_containers_running(cloud, run):
    older = run(IDLE)
    helpers = cloud.on(
        "host-1", "pgrep", "-f", r"(exit_monitor|console_keeper|sync_server)\.py$"
    ).split()
    cloud.on("host-1", "kill", "-KILL", *helpers)

    newer = run("echo last words; exit 6")

    assert "last words\n" in cloud.console(cloud.settled(newer, "SHUTOFF"))
    assert "exited with status 6." in cloud.errors(newer)
    assert cloud.exec(older, "echo here") == "here\n"
