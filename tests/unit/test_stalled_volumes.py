"""What a stalled volume holds up, and what it does not. The kernel and the containers are real."""

import resource
from pathlib import Path

import pytest

from nova_nested.protocol import messages
from tests.unit import bare_host
from tests.unit.bare_host import IDLE, stored, until

pytestmark = bare_host.needs_containers

# A call that a signal interrupts would show as stopped, and not as waiting for a disk.
SIGNAL_THE_SYNC = """
    kill -USR1 1
    until ps -o stat,comm | grep '^D.*sync'; do
        killall -CONT sync && sleep 0.1 && killall -STOP sync; sleep 0.1
    done
    killall -CONT sync
"""


def writer(host, *others, **more):
    """A container and its volume, to which it has written without a flush."""
    volume = host.volume()
    server = host.create(f"echo unwritten >/data/file; {IDLE}", [volume, *others], **more)
    host.await_console(server, "ready")
    return server, volume


def test_a_neighbours_sync_returns_and_has_stored_its_own_data(host):
    (_, volume), own = writer(host), host.volume()
    neighbour = host.create(volumes=[own])

    with volume.stalled():
        script = "echo root >/file; echo volume >/data/file; sync; sync-i386; sync-x32"
        host.exec(neighbour, script, seconds=15)

    assert stored(host.disk(neighbour), "root/file") == "root\n"
    assert stored(own.file, "file") == "volume\n"


def test_a_containers_own_sync_waits_for_its_volume_and_only_a_kill_ends_that(host):
    volume, script = host.volume(), "echo late >/data/file; /bin/sync; echo synced"
    server = host.create(f"trap '{script}' USR1; {IDLE}", [volume])
    host.await_console(server, "ready")
    # All that it will read is in memory after this.
    host.exec(server, "echo early >/data/file; sync")

    with volume.stalled():
        host.exec(server, SIGNAL_THE_SYNC, seconds=15)
        assert "synced" not in host.console(server)

    host.await_console(server, "synced")
    assert stored(volume.file, "file") == "late\n"


@pytest.mark.slow
def test_a_stalled_volume_takes_a_tenth_of_the_hosts_dirty_pages(host):
    figures = dict(map(str.split, Path("/proc/vmstat").read_text().splitlines()))
    tenth_mb = int(figures["nr_dirty_threshold"]) * resource.getpagesize() // 10 // 2**20
    if tenth_mb > 400 or not list(Path("/sys/class/bdi").glob("*/strict_limit")):
        pytest.skip("It needs Linux 6.2, and a limit that the volume can exceed twice.")
    server, volume = writer(host, memory_mb=1024)
    script = f"""
        dd if=/dev/zero of=/data/big bs=1M count={2 * tenth_mb} >/dev/null 2>&1 &
        while now=$(stat -c %s /data/big); [ $now != $size ]; do size=$now; sleep 1; done
        echo $size; kill -KILL $!
    """
    host.exec(server, "touch /data/big")

    with volume.stalled():
        size = int(host.exec(server, f"size=-1; {script}", seconds=30))

    assert 0 < size < 1.5 * tenth_mb * 2**20


def test_a_delete_gives_a_stalled_volume_up_and_writes_the_other(host):
    other = host.volume("/other")
    server, volume = writer(host, other)
    host.exec(server, "echo kept >/other/file")

    with volume.stalled():
        host.tell(messages.DestroyServer(server), seconds=30)

    assert stored(other.file, "file") == "kept\n"


def test_a_stop_says_that_it_waits_for_unwritten_data_and_ends_once_that_is_written(host):
    server, volume = writer(host)

    with volume.stalled():
        answer = host.ask(messages.StopServer(server, 60), seconds=30)
        assert host.power(server) == "running"
        # The kernel holds the lock of the filesystem that it is unmounting.
        neighbour = host.create(f"[ -e /again ] || {{ touch /again; reboot -f; }}; {IDLE}")
        host.await_console(neighbour, "ready")
        host.tell(messages.DestroyServer(neighbour), seconds=15)

    assert f"waits for its unwritten data to reach volume {volume.id}" in answer["message"]
    until(lambda: not host.path(f"{bare_host.RUN}/servers/{server}").exists())
    assert (host.power(server), stored(volume.file, "file")) == ("stopped", "unwritten\n")


@pytest.mark.slow
def test_a_hard_stop_ends_a_stop_that_waits_and_says_what_is_lost(host):
    server, volume = writer(host)

    with volume.stalled():
        assert host.ask(messages.StopServer(server, 60), seconds=30)["type"] == "Failure"
        host.tell(messages.StopServer(server, 0), seconds=15)

    assert f"Volume {volume.id} did not answer." in host.console(server)
    host.tell(messages.StartServer(server, ()))
    host.await_console(server, "ready", 2)


@pytest.mark.slow
def test_a_hosts_shutdown_leaves_no_stalled_volume_mounted(host):
    (server, volume), (_, other) = writer(host), writer(host)

    with volume.stalled():
        host.command("shutdown", seconds=30)
        files = host.path("/sys/block").glob("loop*/loop/backing_file")
        assert not [each for each in files if volume.id in bare_host.read_if_there(each)]

    assert f"Volume {volume.id} did not answer." in host.console(server)
    assert stored(other.file, "file") == "unwritten\n"


@pytest.mark.slow
def test_extending_a_stalled_volume_does_not_keep_the_agent_from_restarting(host):
    server, volume = writer(host)

    with volume.stalled():
        host.exec(server, "setsid sync /data/file >/dev/null 2>&1 & sleep 0.5")
        answer = host.ask(messages.ExtendVolume(server, volume.id, 2**31), seconds=30)
        host.kill_agent()
        host.start_agent()

    assert "does not answer" in answer["message"]


def test_other_servers_are_served_while_a_volumes_file_does_not_answer(host):
    server, _ = writer(host)
    (file,) = host.path(f"{bare_host.RUN}/servers/{server}").glob("volume-*/fuse.process")
    fuse = file.read_text().split()[0]

    # The kernel forgets the file's attributes after a second.
    host.run("sh", "-c", f"kill -STOP {fuse}; sleep 1.1")
    try:
        neighbour = host.create()
        assert server in host.ask(messages.MeasureAll(with_root_volumes=True))["servers"]
        assert host.ask(messages.BeginExport(neighbour))["type"] == "Exported"
        host.tell(messages.StopServer(neighbour, 10))
        assert host.ask(messages.BeginExport(neighbour, as_blocks=True))["type"] == "Exported"
        host.tell(messages.DestroyServer(neighbour))
    finally:
        host.run("sh", "-c", f"kill -CONT {fuse}")
