"""Running a command in a container, as its user and as its host's owner."""

import contextlib
import fcntl
import hashlib
import json
import os
import select
import struct
import subprocess
import termios

import pytest
from openstack import exceptions

from nova_nested.protocol.exec_frames import Channel, Kind
from nova_nested.sandbox import tickets
from tests.functional import guests, harness
from tests.functional.harness import until

pytestmark = pytest.mark.slow

WAYS = {
    "user": ("exec", "--", "openstack", "nested", "server", "exec"),
    "host": ("on", "host-1", "--", "nova-nested-agent", "exec"),
}


@pytest.fixture(scope="module")
def server(make_for_module, zone, host):
    return make_for_module.running(zone, networks="none")


@pytest.fixture(params=WAYS)
def command(request, cloud, server):
    def made(options, *words):
        return harness.lab_command(
            cloud.lab.folder, *WAYS[request.param], *options, server.name, "--", *words
        )

    return made


@pytest.mark.in_ci("user")
def test_input_output_and_status_pass_whole(command):
    data = os.urandom(5 * 2**20)
    script = 'tee /tmp/copy; sha256sum </tmp/copy >/dev/stderr; echo "$0" >&2; exit 42'

    done = subprocess.run(
        **command(["-i"], "sh", "-c", script, "-t 'é $HOME"), input=data, capture_output=True
    )

    assert (done.returncode, done.stdout == data) == (42, True), done.stderr
    assert done.stderr.decode() == f"{hashlib.sha256(data).hexdigest()}  -\n-t 'é $HOME\n"


def test_a_command_that_cannot_run_gives_what_a_shell_would(command):
    def outcome(*words):
        done = subprocess.run(**command([], *words), capture_output=True, text=True)
        return done.returncode, done.stderr

    assert outcome("absent") == (127, "absent: not found\n")
    assert outcome("/etc/passwd") == (126, "/etc/passwd: cannot be run\n")
    assert outcome("sh", "-c", "cat; sleep 999 & kill -KILL $$") == (137, "")


def test_a_terminal_follows_the_window_and_passes_keys(command):
    master, slave = os.openpty()
    seen = bytearray()

    def resize(rows, columns):
        fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def after(keys, expected):
        os.write(master, keys)
        while expected not in seen:
            assert select.select([master], [], [], 60)[0], seen
            seen.extend(os.read(master, 4096))
        seen.clear()

    resize(31, 97)
    settings = termios.tcgetattr(slave)
    shell = subprocess.Popen(**command(["-it"], "sh"), preexec_fn=lambda: os.login_tty(slave))
    try:
        after(b"", b"# ")
        after(b"stty size\r", b"31 97\r\n")
        resize(40, 120)
        after(b"until stty size | grep 4; do sleep 0.1; done\r", b"40 120")
        # The job itself speaks, since a key that comes while the shell forks may be lost.
        after(b"sh -c 'echo wait$((1+1)); exec sleep 999'\r", b"wait2")
        after(b"\x03", b"# ")
        os.write(master, b"exit 7\r")
        assert shell.wait(60) == 7
        assert termios.tcgetattr(slave) == settings
    finally:
        shell.terminate()
        for each in (master, slave):
            os.close(each)


def test_a_command_is_as_confined_as_its_container(cloud, server):
    facts = "grep -e Seccomp: -e CapBnd {0}/status; cat {0}/cgroup {0}/uid_map; readlink {0}/ns/net"

    assert cloud.exec(server, facts.format("/proc/self")) == cloud.exec(
        server, facts.format("/proc/1")
    )
    assert cloud.exec(server, "ls /proc/$$/fd; true").split() == ["0", "1", "2"]
    assert cloud.exec(server, "id -u; id -g", user="12:34").split() == ["12", "34"]


def test_a_command_has_the_groups_and_the_home_that_its_user_has_now(cloud, server):
    assert "has no user app" in cloud.exec(server, "true", user="app", ok=False)

    cloud.exec(server, "echo app:x:101:102::/tmp: >>/etc/passwd; echo staff:x:50:app >>/etc/group")

    for user in ("app", "101"):
        assert cloud.exec(server, "id -u; id -G; echo $HOME", user=user) == "101\n102 50\n/tmp\n"


@pytest.mark.parametrize("terminal", [{}, {"window": [24, 80]}], ids=["pipes", "terminal"])
def test_a_pipeline_ends_when_its_user_has_gone(cloud, server, terminal):
    with cloud.owner.nested_compute.open_exec(server) as stream:
        start = {"command": ["sh", "-c", "trap '' HUP; sleep 43$((21)) | sleep 43$((21))"]}
        Channel(stream).send(Kind.START, json.dumps(start | terminal).encode())
        until(lambda: cloud.exec(server, "ps").count("sleep 4321") == 2)

    until(lambda: "sleep 43" not in cloud.exec(server, "ps"))


def test_a_server_has_a_limit_of_commands_and_gets_its_room_back(cloud, server):
    with (
        contextlib.ExitStack() as held,
        pytest.raises(exceptions.ConflictException, match="End some"),
    ):
        for _ in range(tickets.MOST_EXECS_OF_SERVER + 1):
            held.enter_context(cloud.owner.nested_compute.open_exec(server))

    for _ in range(tickets.MOST_EXECS_OF_SERVER + 1):
        assert cloud.exec(server, "echo again") == "again\n"


def test_it_is_for_the_servers_own_project_and_is_announced_without_arguments(
    cloud, make, zone, host
):
    make.member(zone)
    members = make.running(zone, who="other", networks="none")
    cloud.notifications()

    for outsider in (cloud.owner, cloud.admin):
        with pytest.raises(exceptions.NotFoundException, match="No such server"):
            outsider.nested_compute.open_exec(members)
    assert cloud.exec(members, "echo a-secret", who="other") == "a-secret\n"

    (sent,) = until(
        lambda: [n for n in cloud.notifications() if n["event_type"] == "nested.server.exec"]
    )
    assert sent["payload"]["id"] == members.id
    assert sent["payload"]["initiator"]["user_id"] == cloud.other.current_user_id
    assert not any("a-secret" in log.read_text() for log in cloud.lab.logs.glob("*.log"))


def test_what_cannot_run_a_command_says_why(cloud, make, zone, host):
    vm, ordinary = guests.VM.start(make, zone, "true"), make.running()
    stopped = make.running(zone, networks="none")
    cloud.owner.compute.stop_server(stopped)
    cloud.settled(stopped, "SHUTOFF")

    assert "Only a container can run a command" in cloud.exec(vm, "true", ok=False)
    for each, words in ((ordinary, "not on a delegated host"), (stopped, "is SHUTOFF")):
        assert words in cloud.openstack("owner", *WAYS["user"][3:], each.name, "true", ok=False)
    rows = [each.split() for each in cloud.agent("host-1", "servers").splitlines()]
    assert [stopped.id, stopped.name, "container", "stopped", "1", "128", "1", "-"] in rows
    assert "not running" in cloud.agent("host-1", "exec", stopped.name, "true", ok=False)
