"""sync(2) in a real container, which the host's sync server answers."""

import subprocess
import sys

import pytest

from nova_nested.agent.container import syncs
from nova_nested.protocol import messages
from tests.unit import bare_host
from tests.unit.bare_host import IDLE, stored, until

pytestmark = bare_host.needs_containers

HELPER = r"sync_server\.py$"
# It calls seccomp(2) with a filter that allows all, and keeps that filter's listener open.
UNDER_A_LISTENER = """
import ctypes, struct
from nova_nested.agent.container import syncs
code = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7FFF0000))
assert ctypes.CDLL(None).syscall(317, 1, 8, struct.pack("HP", 1, ctypes.addressof(code))) > 0
print(syncs.settings("crun", None), syncs.problem("crun"))
"""


@pytest.fixture(scope="module", params=["crun", pytest.param("runc", marks=pytest.mark.slow)])
def shared_host(request, tmp_path_factory):
    with bare_host.running(tmp_path_factory, request.param) as host:
        yield host


def test_it_stores_the_root_and_every_disk_and_nothing_of_a_neighbour(host):
    volume, later = host.volume(), host.volume("/later")
    local = messages.LocalDisk(9, 16, "ext4", "ephemeral0")
    server = host.create(volumes=[volume], local_disks=(local,))
    host.tell(messages.AttachVolume(server, later.told))
    neighbour = host.create(f"echo theirs >/file; {IDLE}")
    host.await_console(neighbour, "ready")

    host.exec(
        server,
        """
        for folder in / /data /later /mnt/ephemeral0; do echo ours >$folder/file; done
        mount -t tmpfs tmpfs /data
        chroot /bin /busybox sync
        """,
    )

    disks = (volume.file, later.file, host.disk(server, "disk.9"))
    assert [stored(each, "file") for each in disks] == ["ours\n"] * 3
    assert stored(host.disk(server), "root/file") == "ours\n"
    assert stored(host.disk(neighbour), "root/file") == ""
    host.exec(server, "umount /data")
    host.tell(messages.DetachVolume(server, later.id))


def test_every_abi_is_answered_for_the_first_process_and_an_exec_without_the_agent(host):
    server = host.create(f"trap 'echo first >/first; sync; echo synced' USR1; {IDLE}")
    host.await_console(server, "ready")
    host.kill_agent()

    host.exec(server, "kill -USR1 1")
    host.await_console(server, "synced")
    assert stored(host.disk(server), "root/first") == "first\n"
    for program in ("sync-i386", "sync-x32"):
        host.exec(server, f"echo {program} >/{program}; {program}")
        assert stored(host.disk(server), f"root/{program}") == f"{program}\n"


def test_one_helper_serves_all_and_keeps_nothing_of_what_has_ended(host):
    until(lambda: not host.processes(HELPER))
    servers = [host.create(), host.create()]
    (helper,) = host.processes(HELPER)

    def held():
        return [len(list(host.path(f"/proc/{helper}/{each}").iterdir())) for each in ("task", "fd")]

    # Two threads; four descriptors of its own, and five for each container.
    host.exec(servers[0], "for each in $(seq 20); do sync & done; wait")
    until(lambda: held() == [2, 4 + 2 * 5])
    host.clear()
    until(lambda: not host.processes(HELPER))


def test_a_killed_helper_is_replaced_and_the_console_says_what_no_longer_works(host):
    server = host.create()

    host.run("kill", "-KILL", *host.processes(HELPER))

    host.await_console(server, "sync does nothing in the processes that were running")
    host.exec(server, "echo new >/file; sync")
    assert stored(host.disk(server), "root/file") == "new\n"


def test_a_host_that_is_itself_under_a_listener_says_so_and_asks_for_none():
    said = subprocess.check_output([sys.executable, "-c", UNDER_A_LISTENER], text=True)

    assert said.startswith("{} The kernel gives the agent no seccomp listener")


@pytest.mark.parametrize(
    ("said", "is_able"),
    [("crun version 0.17", False), ("crun version 1.21", True), ("runc version 1.0.3", False)],
)
def test_a_runtime_that_would_lose_the_call_is_not_asked_to_send_it(tmp_path, said, is_able):
    (program := tmp_path / "runtime").write_text(f"#!/bin/sh\necho {said}\n")
    program.chmod(0o755)

    assert (syncs.problem(str(program)) is None) == is_able
