"""The VM runtime with this machine's QEMU, and with fakes of what other versions answer."""

import contextlib
import os
import socket
import stat
import uuid

import pytest
from msgspec.structs import replace

from nova_nested.agent import config
from nova_nested.agent.errors import AgentError, CommandFailed, MonitorFailed
from nova_nested.agent.moves import qemu_migration
from nova_nested.agent.state.server import Migration, Places, ServerRecord
from nova_nested.agent.system import commands
from nova_nested.agent.vm import hypervisor, monitor, qemu, runtime, vm_files
from nova_nested.agent.volumes import sockets
from nova_nested.protocol import messages
from nova_nested.protocol.hardware import Hardware
from tests.functional import guests
from tests.functional.harness import until

VOLUME = messages.Volume(str(uuid.uuid4()), 2)
# A boot sector that writes a dot, reports a panic as Linux does, and then resets the machine.
PANICKING = bytes.fromhex(
    "baf803b02eee"  # out 0x3f8, "."
    "ba0505b001ee"  # out 0x505, 1
    "b0fee664"  # out 0x64, 0xfe
    "f4"  # hlt
)


class Vm:
    def __init__(self, folder, program, **spec):
        settings = config.Config(state_dir=folder / "s", run_dir=folder / "r", min_free_mb=0)
        size, image = messages.Size(1, 16, 1), messages.Image("key", "raw")
        spec = messages.ServerSpec(str(uuid.UUID(int=1)), "vm", "vm", size, image, **spec)
        self.record = ServerRecord(spec=spec, first_id=os.getuid())
        self.runtime, self.places = runtime.VmRuntime(settings), Places(settings, spec.id)
        self.places.folder.mkdir(parents=True)
        self.places.run_folder.mkdir(parents=True)
        guests.tiny_disk(self.places.image(image), program=program)
        vm_files.make_disk(spec, self.places)
        vm_files.drive(self.places).write_bytes(bytes(2048))
        self.console = None

    def prepare(self):
        prepared = self.runtime.prepare(self.record, self.places)
        self.process, self.console = prepared.process, socket.socket(fileno=prepared.console)
        self.console.settimeout(120)

    def start(self):
        self.prepare()
        self.runtime.run(self.places)

    def stop(self):
        self.runtime.clean_up(self.places)
        monitor.socket_file(self.places).unlink(missing_ok=True)
        if self.console:
            self.process.wait()
            self.console.close()

    def writes_dots(self):
        """Whether the guest writes two more. QEMU's own messages come this way too."""
        said = b""
        while b".." not in said and (more := self.console.recv(1)):
            said += more
        return b".." in said


@pytest.fixture
def new_vm(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(commands, "unprivileged", lambda *_: [])
    monkeypatch.setattr(hypervisor, "has_kvm", lambda: False)
    monkeypatch.setattr(os, "chown", lambda *_: None)
    # A socket's path may have 107 bytes.
    monkeypatch.setattr(Places, "run_folder", property(lambda self: self.config.run_dir / "vm"))
    with contextlib.ExitStack() as cleanup:

        def new(program=guests.COUNTING, **spec):
            cleanup.callback((vm := Vm(tmp_path_factory.mktemp("q"), program, **spec)).stop)
            return vm

        yield new


def test_a_guest_that_panics_can_reboot_itself(new_vm):
    (vm := new_vm(PANICKING)).start()

    assert vm.writes_dots()


def test_memory_is_saved_and_loaded_without_giving_qemu_a_plain_file(new_vm, monkeypatch):
    """QEMU 11 takes only a socket or a pipe."""
    execute, start, given = monitor.execute, commands.start, []

    def watch_monitor(places, command, arguments=None, file=None):
        given.extend([] if file is None else [os.fstat(file).st_mode])
        return execute(places, command, arguments, file)

    def watch_start(command, **more):
        given.extend(os.fstat(int(w[3:])).st_mode for w in command if w.startswith("fd:"))
        return start(command, **more)

    monkeypatch.setattr(monitor, "execute", watch_monitor)
    monkeypatch.setattr(commands, "start", watch_start)
    (vm := new_vm()).start()
    vm.runtime.pause(vm.places)

    vm.runtime.save_memory(vm.record, vm.places)
    vm.stop()
    vm.start()

    assert vm.writes_dots()
    assert [stat.S_ISREG(each) for each in given] == [False, False]


def test_memory_that_the_released_agent_saved_is_resumed(new_vm):
    (vm := new_vm()).start()
    assert vm.writes_dots()
    vm.runtime.pause(vm.places)
    counter = read_counter(vm)
    with vm.places.memory.open("wb") as file:
        monitor.execute(vm.places, "getfd", {"fdname": "memory"}, file.fileno())
    try:
        monitor.execute(vm.places, "migrate", {"uri": "fd:memory"})
    except MonitorFailed:
        pytest.skip("The released agent cannot suspend with this QEMU.")
    until(lambda: monitor.execute(vm.places, "query-migrate")["status"] == "completed")
    vm.stop()

    vm.prepare()

    assert read_counter(vm) == counter


def read_counter(vm):
    return monitor.execute(vm.places, "human-monitor-command", {"command-line": "xp /1w 0x10000"})


def test_saved_memory_that_is_cut_short_is_kept(new_vm):
    (vm := new_vm()).start()
    vm.runtime.pause(vm.places)
    vm.runtime.save_memory(vm.record, vm.places)
    vm.stop()
    os.truncate(vm.places.memory, vm.places.memory.stat().st_size // 2)

    with pytest.raises(AgentError, match="did not load, and is kept"):
        vm.start()

    assert vm.places.memory.exists()


def test_a_vm_runs_on_if_the_disk_has_no_room_for_its_memory(new_vm):
    (vm := new_vm()).start()
    vm.runtime.pause(vm.places)
    vm.places.memory.with_suffix(".draft").symlink_to("/dev/full")

    with pytest.raises(AgentError, match="free disk"):
        vm.runtime.save_memory(vm.record, vm.places)

    vm.runtime.unpause(vm.places)
    assert vm.writes_dots()
    assert not vm.places.memory.exists()


def test_a_volume_is_extended_in_a_vm_that_arrived_paused(new_vm, tmp_path, monkeypatch):
    """From QEMU 10 on, its disks are inactive until it runs."""
    (disk := tmp_path / "volume").write_bytes(bytes(2**20))
    node = {"driver": "file", "filename": str(disk), "locking": "off"}
    monkeypatch.setattr(
        sockets.VolumeSockets, "blockdev", lambda *given: {**node, "node-name": given[-1]}
    )
    source, arrived = new_vm(volumes=(VOLUME,)), new_vm(volumes=(VOLUME,))
    source.start()
    source.runtime.pause(source.places)
    arrived.record = replace(arrived.record, migration=Migration.INCOMING)
    vm_files.note_boot(arrived.places, vm_files.booted(source.places).platform, Hardware())
    arrived.prepare()
    near, far = socket.socketpair()
    with near, far:
        qemu_migration.listen(arrived.places, far, {})
        list(qemu_migration.send(source.places, near, {}, {}))
    qemu_migration.stop_listening(arrived.places)

    arrived.runtime.extend_volume(arrived.places, VOLUME, 2**21)

    assert disk.stat().st_size == 2**21


@pytest.mark.parametrize("has_option", [True, False])
def test_a_volumes_client_is_given_open_timeout_only_if_it_has_that(
    tmp_path, monkeypatch, has_option
):
    def qemu_6_2(program, *arguments):
        raise CommandFailed(program, "qemu-img: Could not open: NBD server address missing", 1)

    if not has_option:
        monkeypatch.setattr(commands, "run", qemu_6_2)
    sockets._has_open_timeout.cache_clear()

    node = sockets.VolumeSockets(tmp_path, None).blockdev("server", VOLUME, "node")

    sockets._has_open_timeout.cache_clear()
    assert ("open-timeout" in node) == has_option


@pytest.mark.parametrize(
    ("has_pmu", "expected"),
    [
        (False, "base,avx=on,enforce=on"),
        (True, "base,avx=on,full-width-write=on,pdcm=on,pmu=on,enforce=on"),
    ],
)
def test_a_vm_without_a_pmu_is_not_given_the_features_that_need_one(monkeypatch, has_pmu, expected):
    """From QEMU 10.1 on, `enforce` refuses those."""
    ask = hypervisor._ask

    def qemu_10_1_on_intel(machine, questions):
        plain = [each for each in questions if each[0] != "query-cpu-model-expansion"]
        answers = ask(["-machine", "none", "-accel", "tcg"], plain)
        for _, asked in questions[len(plain) :]:
            pmu = asked["model"].get("props", {}).get("pmu", True)
            features = {"avx": True, "pdcm": pmu, "full-width-write": pmu}
            answers.append({"model": {"name": "base", "props": features}})
        return answers

    monkeypatch.setattr(hypervisor, "_ask", qemu_10_1_on_intel)
    monkeypatch.setattr(hypervisor, "has_kvm", lambda: True)
    hypervisor._probe.cache_clear()
    platform = hypervisor.platform_for(Hardware(), messages.Size(1, 16, 1), None)

    words = list(qemu._machine(Hardware(has_pmu=has_pmu), platform, qemu.Descriptors(0, 0, [], {})))

    hypervisor._probe.cache_clear()
    assert words[words.index("-cpu") + 1] == expected
