"""Real disks in a resize on the same host, under e2fsprogs and qemu-img."""

import itertools
import os
import random
import shutil
import subprocess

import pytest
from msgspec.structs import replace

from nova_nested.agent import config
from nova_nested.agent.container import resizing as containers
from nova_nested.agent.errors import CannotShrink, CommandFailed
from nova_nested.agent.state import stored
from nova_nested.agent.state.server import Places, ServerRecord
from nova_nested.agent.state.space import GIB, MIB
from nova_nested.agent.system import commands, ext4, loop
from nova_nested.agent.vm import resizing as vms
from nova_nested.agent.vm import vm_files
from nova_nested.protocol import messages
from tests.unit import bare_host, samples

SMALL = 24 * MIB
OLD_ID, NEW_ID = 2**30, 2**30 + config.IDS_PER_SERVER
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="it changes users")


@pytest.fixture
def places(tmp_path):
    made = Places(config.Config(tmp_path, tmp_path / "run", min_free_mb=0), samples.an_id(1))
    for folder in (made.folder, made.former.folder, made.export.parent):
        folder.mkdir(parents=True)
    return made


def put(disk, name, size):
    (source := disk.with_name("source")).write_bytes(content := random.Random(name).randbytes(size))
    commands.run("debugfs", "-w", "-R", f"write {source} {name}", disk)
    source.unlink()
    return {name: content}


def assert_holds(disk, size, contents):
    commands.run("e2fsck", "-f", "-n", disk)
    assert (ext4.size_of(disk), disk.stat().st_size) == (size, size)
    for name, content in contents.items():
        commands.run("debugfs", "-R", f"dump {name} {disk}.read", disk)
        assert disk.with_suffix(".read").read_bytes() == content


def share_a_filesystem(places, filled=MIB, size=SMALL):
    places.disk.unlink(missing_ok=True)
    ext4.make(places.former.disk, size)
    places.disk.hardlink_to(places.former.disk)
    return put(places.disk, "old", filled)


def test_a_containers_disk_grows_in_place_and_shrinks_with_its_new_files(places):
    contents = share_a_filesystem(places)

    containers.grow(places, GIB)
    assert places.disk.samefile(places.former.disk)
    contents |= put(places.disk, "new", MIB)
    assert_holds(places.disk, GIB, contents)
    containers.shrink(places.former, SMALL)

    assert_holds(places.former.disk, SMALL, contents)


def test_a_disk_that_was_grown_for_being_full_shrinks_again(places):
    contents = share_a_filesystem(places, filled=18 * MIB)

    containers.grow(places, GIB)
    containers.shrink(places.former, SMALL)

    assert_holds(places.former.disk, SMALL, contents)


def test_a_disk_whose_files_do_not_fit_stays_as_it_is(places):
    contents = share_a_filesystem(places)
    containers.grow(places, GIB)
    contents |= put(places.disk, "new", SMALL)

    with pytest.raises(CannotShrink, match="do not fit"):
        containers.shrink(places.former, SMALL)

    assert_holds(places.former.disk, GIB, contents)
    assert not places.export.exists()


def test_a_growth_that_would_move_files_is_done_on_a_copy(places):
    contents = share_a_filesystem(places)

    containers.grow(places, 40 * GIB)

    assert_holds(places.disk, 40 * GIB, contents)
    assert_holds(places.former.disk, SMALL, contents)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("strace"), reason="strace ends resize2fs")
@pytest.mark.parametrize(("old", "new"), [(SMALL, 256 * MIB), (GIB, 9 * GIB)], ids=["24M", "1G"])
@pytest.mark.parametrize("call", ["pwrite64", "write"])
def test_a_growth_that_is_cut_short_at_any_write_loses_no_file(places, monkeypatch, call, old, new):
    def grows_within(writes):
        def run(*words, real=commands.run, **options):
            killing = ("strace", "-o", os.devnull, "-e", f"inject={call}:signal=KILL:when={writes}")
            return real(*killing * (words[0] == "resize2fs"), *words, **options)

        with monkeypatch.context() as patch:
            patch.setattr(commands, "run", run)
            try:
                containers.grow(places, new)
            except CommandFailed:
                return False
        return True

    for writes in itertools.count(1):
        contents = share_a_filesystem(places, size=old)
        if grows_within(writes):
            break
        containers.shrink(places.former, old)
        assert_holds(places.disk, old, contents)
        containers.grow(places, new)
        assert_holds(places.disk, new, contents)
    assert writes > 2


@as_root
def test_a_disk_counts_as_mounted_while_its_removed_other_name_has_a_device(places):
    share_a_filesystem(places)

    with loop.attached(places.disk, 0, read_only=True) as device:
        places.disk.unlink()
        with loop.on_file(places.former.disk) as found:
            assert found == device


@pytest.mark.slow
@bare_host.needs_containers
def test_a_real_container_keeps_its_files_through_a_revert_and_a_confirm(tmp_path_factory):
    with bare_host.running(tmp_path_factory) as host:
        server = host.create(local_disks=(messages.LocalDisk(1, 16, "ext4", "ephemeral0"),))
        spec = stored.read(host.disk(server, "server.json"), ServerRecord).spec
        larger = messages.ResizeServer(replace(spec, size=messages.Size(1, 64, 3)), {})

        def resize():
            before = host.disk(server).stat().st_ino
            for request in (messages.StopServer(server, 5), messages.SetAside(server), larger):
                host.tell(request)
            assert host.disk(server).stat().st_ino == before

        def note(word):
            """Add a word to a file on each disk. Return the root's GiB, and both files' words."""
            script = f"echo {word} | tee -a /notes /mnt/ephemeral0/notes >/dev/null"
            script += "; stat -f -c %b /; cat /notes /mnt/ephemeral0/notes"
            blocks, *words = host.exec(server, script).split()
            return round(int(blocks) * 4096 / GIB), "".join(words)

        def come_back():
            host.tell(messages.BringBack(server))
            host.tell(messages.StartServer(server, ()))

        assert note("a") == (1, "aa")
        resize()
        assert note("b") == (3, "abab")
        host.exec(server, "fallocate -l 1100M /large")
        host.tell(messages.StopServer(server, 5))
        assert "do not fit" in host.ask(messages.UndoResize(server))["message"]
        host.tell(messages.StartServer(server, ()))
        host.exec(server, "rm /large")
        # As after a failed arrival, with no stop before.
        come_back()
        assert note("c") == (1, "abcabc")
        resize()
        host.tell(messages.DropAside(server))
        assert note("d") == (3, "abcdabcd")
        host.clear()


def io(disk, command):
    """Run a command of qemu-io, which fails if a read does not find its pattern."""
    subprocess.run(["qemu-io", "-f", "qcow2", "-c", command, disk], check=True, capture_output=True)


def snapshots(disk):
    return commands.run("qemu-img", "snapshot", "-l", disk).splitlines()[2:]


@pytest.fixture
def vm(places):
    """The record of a VM that is resized to 2 GiB, whose disk of 1 GiB starts with ones."""
    vm_files.make_empty_disk(places.former, GIB)
    io(places.former.disk, "write -P 1 0 4M")
    places.former.disk.chmod(0o600)
    places.disk.hardlink_to(places.former.disk)
    (places.former.folder / "nvram").write_text("old")
    blank = messages.Image("blank", "blank")
    spec = messages.ServerSpec(places.server_id, "vm", "vm", messages.Size(1, 64, 2), blank)
    return ServerRecord(spec=spec, first_id=NEW_ID)


@as_root
def test_a_vm_grows_without_a_copy_and_a_revert_gives_it_its_old_disk(places, vm):
    before = places.disk.stat().st_size

    vms.take_over(vm, places)
    assert places.disk.stat().st_size - before < MIB
    io(places.disk, "write -P 2 0 64k")
    io(places.disk, "write -P 2 1500M 64k")
    (places.folder / "nvram").write_text("new")
    # Each request may be repeated.
    vms.take_over(vm, places)
    for _ in range(2):
        vms.revert(places.former, OLD_ID)

    disk = places.former.disk
    io(disk, "read -P 1 0 4M")
    assert (vm_files.virtual_size(disk, "qcow2"), disk.stat().st_uid) == (GIB, OLD_ID)
    assert (snapshots(disk), (places.former.folder / "nvram").read_text()) == ([], "old")


@as_root
def test_a_confirm_keeps_a_vms_new_data_and_no_snapshot(places, vm):
    vms.take_over(vm, places)
    io(places.disk, "write -P 2 1500M 64k")
    assert len(snapshots(places.disk)) == 1

    vms.confirm(vm, places, is_running=False)

    io(places.disk, "read -P 1 0 4M")
    io(places.disk, "read -P 2 1500M 64k")
    assert snapshots(places.disk) == []


@as_root
@pytest.mark.parametrize("has_begun", [False, True])
def test_a_revert_never_goes_back_to_the_snapshot_of_an_earlier_resize(places, vm, has_begun):
    commands.run("qemu-img", "snapshot", "-c", "before-resize", places.disk)
    io(places.disk, "write -P 3 0 64k")

    if has_begun:
        vms.take_over(vm, places)
    vms.revert(places.former, OLD_ID)

    io(places.former.disk, "read -P 3 0 64k")
