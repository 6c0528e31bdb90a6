"""A backup's copies on a host, and when a schedule is due."""

import argparse
import contextlib
import datetime
import os
import threading
import types
import uuid
from pathlib import Path

import hypothesis
import pytest
from hypothesis import strategies as st

from nova_nested.agent.errors import AgentError
from nova_nested.agent.servers import quiescing
from nova_nested.agent.system import commands, copies, mounts
from nova_nested.client.commands.backup import duration
from nova_nested.db import backup_manifest, records, schedules
from nova_nested.db import backups as backup_records
from nova_nested.protocol import backups, messages
from nova_nested.protocol.hardware import USUAL
from tests.unit import bare_host, samples
from tests.unit.bare_host import stored, until

MIB = 1024**2
PLACES = st.integers(0, 6 * MIB)
CHANGES = st.lists(
    st.tuples(st.sampled_from(["write", "zero", "punch", "resize"]), PLACES), max_size=5
)
# It writes each number to three disks in turn, and flushes nothing.
COUNT = """
    set -- /data /mnt/ephemeral0 ""; n=0
    while n=$((n+1)); do
        for folder; do echo $n >$folder/new; mv $folder/new $folder/n; done
        [ $n != 1 ] || echo ready
    done
"""


def unlimited(size):
    return contextlib.nullcontext()


def change(file, changes):
    for kind, place in changes:
        with file.open("r+b") as opened:
            if kind == "resize":
                opened.truncate(place)
            elif kind == "punch":
                commands.run("fallocate", "--punch-hole", "-o", place, "-l", 2 * MIB, file)
            else:
                os.pwrite(
                    opened.fileno(), os.urandom(9999) if kind == "write" else bytes(MIB), place
                )


@hypothesis.settings(max_examples=40)
@hypothesis.given(CHANGES, CHANGES)
def test_a_second_pass_makes_the_copy_equal(tmp_path_factory, first, second):
    (disk := tmp_path_factory.mktemp("copy") / "disk").touch()
    change(disk, [("write", MIB), ("write", 4 * MIB), *first])
    copy = copies.Copy(target := disk.with_name("copy"), unlimited)
    copy.draft(disk)
    change(disk, second)

    copy.update(disk)

    is_equal = target.read_bytes() == disk.read_bytes()
    disk.unlink()
    target.unlink()
    assert is_equal


def test_a_second_pass_writes_only_what_has_changed(tmp_path, monkeypatch):
    (disk := tmp_path / "disk").write_bytes(os.urandom(8 * MIB))
    os.truncate(disk, 1024 * MIB)
    monkeypatch.setattr(copies, "_clone", lambda *_: False)
    copy, written = copies.Copy(tmp_path / "copy", unlimited), []
    copy.draft(disk)
    change(disk, [("write", 3 * MIB), ("zero", 100 * MIB)])
    monkeypatch.setattr(copies, "_write", lambda file, data, offset: written.append(offset))

    copy.update(disk)

    assert written == [3 * MIB]


@pytest.mark.slow
@bare_host.needs_containers
@pytest.mark.skipif(not commands.find("mkfs.xfs"), reason="It needs mkfs.xfs.")
def test_on_xfs_a_copy_shares_its_blocks(tmp_path):
    (filesystem := tmp_path / "xfs").touch()
    os.truncate(filesystem, 320 * MIB)
    commands.run("mkfs.xfs", "-q", filesystem)

    def copy_twice():
        (folder := tmp_path / "stage" / "xfs").mkdir()
        commands.run("mount", "-n", "-o", "loop", filesystem, folder)
        (disk := folder / "disk").write_bytes(os.urandom(4 * MIB))
        copy = copies.Copy(folder / "copy", lambda size: pytest.fail("It was copied."))
        copy.draft(disk)
        change(disk, [("write", MIB), ("resize", 3 * MIB + 1)])
        copy.update(disk)
        return disk.read_bytes() == (folder / "copy").read_bytes()

    (tmp_path / "stage").mkdir()
    assert mounts.privately(tmp_path / "stage", copy_twice)


def test_a_guest_is_woken_at_the_limit_whatever_the_work_waits_for():
    is_awake = threading.Event()
    runtime = types.SimpleNamespace(pause=lambda _: None, unpause=lambda _: is_awake.set())
    record = types.SimpleNamespace(resting=None, spec=types.SimpleNamespace(hardware=USUAL))
    places = types.SimpleNamespace(quiesced=Path("/nonexistent"))

    with (
        pytest.raises(AgentError, match="resumed after 0 seconds"),
        quiescing.paused(record, runtime, places, lambda: None, 0),
    ):
        assert is_awake.wait(60)


@pytest.fixture
def frozen(host):
    """A container that counts on three disks, standing still for a backup."""
    volume, backup_id = host.volume(), str(uuid.uuid4())
    local = messages.LocalDisk(1, 16, "ext4", "ephemeral0")
    server = host.create(COUNT, [volume], local_disks=(local,))
    host.await_console(server, "ready")
    host.tell(backups.BeginBackup(backup_id, server))
    host.tell(backups.FreezeForBackup(backup_id, (volume.id,)))
    return types.SimpleNamespace(id=backup_id, server=server, volume=volume)


def counts_beyond(host, server, number):
    until(lambda: int(host.exec(server, "cat /n")) > number + 1)


@pytest.mark.slow
@bare_host.needs_containers
def test_the_root_an_ephemeral_disk_and_a_volume_are_of_one_instant(host, frozen):
    on_volume = int(stored(frozen.volume.file, "n"))

    assert host.ask(backups.ThawAfterBackup(frozen.id))["paused_ms"] > 0

    counts_beyond(host, frozen.server, on_volume)
    folder = host.folder / "state" / "outgoing" / frozen.id
    on_ephemeral, on_root = (
        int(stored(folder / "disk.1", "n")),
        int(stored(folder / "disk", "root/n")),
    )
    assert on_volume >= on_ephemeral >= on_root >= on_volume - 1
    for slot in (0, 1):
        assert host.ask(backups.ExportBackup(frozen.id, slot))["size"] > 0
    host.tell(backups.EndBackup(frozen.id))
    assert not folder.exists()


@pytest.mark.slow
@bare_host.needs_containers
def test_a_container_goes_on_when_the_agent_dies_in_its_pause(host, frozen):
    before = frozen.volume.file.stat().st_mtime_ns

    host.kill_agent()

    until(lambda: frozen.volume.file.stat().st_mtime_ns != before)
    host.start_agent()
    assert "are gone" in host.ask(backups.ThawAfterBackup(frozen.id))["message"]
    counts_beyond(host, frozen.server, int(host.exec(frozen.server, "cat /n")))


@pytest.mark.parametrize(
    ("at", "due"),
    [(None, "1T12:30:40"), ("12:30", "1T12:30"), ("12:29", "2T12:29"), ("23:59", "1T23:59")],
)
def test_a_new_schedule_is_first_due(at, due):
    def moment(text):
        return datetime.datetime.fromisoformat(f"2026-03-0{text}Z")

    assert schedules.first_due(at, moment("1T12:30:40")) == moment(due)


@pytest.mark.parametrize(
    "url", ["sqlite", pytest.param("mariadb", marks=pytest.mark.slow)], indirect=True
)
def test_the_largest_manifest_is_stored_and_one_worker_claims_a_backup(connection):
    now, an_id = records.now(), samples.an_id(1)
    common = {"id": an_id, "project_id": samples.OWNER, "name": "a", "trust_id": "trust"}
    common |= {"created_at": now, "updated_at": now}
    schedules.add(connection, schedules.Schedule(**common, at="02:00", keep=1, due_at=now))
    backup_records.add(
        connection, seen := backup_records.Backup(**common, server_id=an_id, server_name="日本")
    )
    largest = backup_manifest.Manifest(
        **dict.fromkeys(("description", "key_name", "swap_mb")),
        **dict.fromkeys(("hostname", "flavor_id", "zone_id"), "a"),
        **dict.fromkeys(("tags", "ports", "ephemeral"), ()),
        user_data="A" * 65535,
        metadata={f"{each:255}": "語" * 255 for each in range(128)},
        volumes={},
    )

    claimed = backup_records.change(connection, seen, worker_id="first", manifest=largest)

    assert backup_records.change(connection, seen, worker_id="second") is None
    assert backup_records.change(connection, claimed).worker_id == "first"
    assert backup_records.manifest(connection, an_id) == largest
    assert [each.at for each in schedules.due_or_deleting(connection, now)] == ["02:00"]


def test_a_duration_needs_its_unit():
    assert [duration(each) for each in ("60s", "1m", "1D12h")] == [60, 60, 129600]
    for wrong in ("6", "h", "-1h", "1.5h", ""):
        with pytest.raises(argparse.ArgumentTypeError):
            duration(wrong)
