"""VMs, under an unprivileged QEMU."""

import contextlib
import fcntl
import json
import os
import shutil
import signal
import socket
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO

from msgspec.structs import replace

from nova_nested.agent.errors import AgentError, CommandFailed, MonitorFailed
from nova_nested.agent.network import devices
from nova_nested.agent.network.direct.paths import DirectPaths, Reason
from nova_nested.agent.runtime import base
from nova_nested.agent.state import space
from nova_nested.agent.state.server import Places, ServerRecord
from nova_nested.agent.system import commands
from nova_nested.agent.vm import (
    firmware,
    guest_agent,
    hypervisor,
    monitor,
    passthrough,
    probes,
    qemu,
    qemu_devices,
    resizing,
    tpm,
    vm_files,
    vm_limits,
)
from nova_nested.agent.volumes import sockets
from nova_nested.common import files as file_system
from nova_nested.common.process import Process
from nova_nested.protocol import messages
from nova_nested.protocol.features import Feature
from nova_nested.protocol.hardware import USUAL, Hardware, Platform
from nova_nested.tunnel import tap as taps

_TUN = Path(taps.DEVICE)
_EJECT_SECONDS = 30
_MEMORY_KEPT = "The saved memory did not load, and is kept. Try again, or hard reboot to drop it."
_OLDER_AGENT = "An older agent has started this VM. Hard reboot it first."
_COPY_SECONDS = commands.LONG_SECONDS


class VmRuntime(base.Runtime):
    """Runs a server as a QEMU process, under a user ID of its own."""

    def problems(self) -> list[str]:
        return probes.problems()

    def features(self) -> dict[Feature, list[str]]:
        return probes.features()

    def import_image(self, request: messages.ReceiveImage, sent: Path, usable: Path) -> None:
        if request.image.format == "qcow2":
            vm_files.check_stands_alone(sent)
        usable.hardlink_to(sent)

    def create(self, server: ServerRecord, places: Places) -> None:
        if not server.spec.boots_from_volume:
            vm_files.make_disk(server.spec, places)
        if moved := server.spec.moved_files:
            vm_files.unpack(places.image(moved), places, server.first_id, with_media=False)
        os.chown(places.disk, server.first_id, server.first_id)
        _make_config_drive(server, places)

    def resize(self, server: ServerRecord, places: Places) -> None:
        resizing.take_over(server, places)
        _make_config_drive(server, places)

    def confirm_resize(self, server: ServerRecord, places: Places, is_running: bool) -> None:
        resizing.confirm(server, places, is_running)

    def revert_resize(self, former: Places, first_id: int, disk_bytes: int) -> None:
        resizing.revert(former, first_id)

    def prepare(self, server: ServerRecord, places: Places) -> base.Prepared:
        spec, platform = server.spec, _platform(server, places)
        limits = (server.rescue or spec).hardware.limits
        cards = passthrough.cards_of(self.config, server)
        ours, theirs = socket.socketpair()
        with (
            ours,
            theirs,
            commands.output_file() as tpm_output,
            passthrough.handing_over(self.config, server),
        ):
            with theirs, contextlib.ExitStack() as opened:
                given = _open_all(opened, server, places, theirs, tpm_output)
                process = commands.start(
                    vm_limits.cpu_prefix(spec.id, limits, spec.size.vcpus)
                    + passthrough.memory_prefix(cards, spec.size.memory_mb)
                    + qemu.command(server, platform, given, sockets.of(self.config), cards),
                    files=given.all(),
                    output=given.console,
                )
            try:
                if cards:
                    passthrough.await_pinning(places, process, spec.size.memory_mb)
                monitor.execute(places, "query-status")
                if "memory" in given.files:
                    _await(places, "query-status", lambda status: status != "inmigrate")
                vm_limits.limit_disks(places, limits, qemu.local_nodes(spec).values())
            except MonitorFailed:
                process.send(signal.SIGKILL)
                words = ours.recv(4096).decode(errors="replace").strip().rpartition("\n")[2]
                failure = _MEMORY_KEPT if "memory" in given.files else "QEMU did not start:"
                if complaint := tpm.complaint(tpm_output):
                    words = f"{words} Its TPM said: {complaint}"
                raise AgentError(f"{failure} {words}") from None
            return base.Prepared(process, ours.detach())

    def run(self, places: Places) -> None:
        if places.memory.exists():
            # Once the guest runs, that memory no longer matches its disk.
            places.memory.unlink()
            file_system.flush(places.folder)
        monitor.execute(places, "cont")

    def pause(self, places: Places) -> None:
        monitor.execute(places, "stop")

    def unpause(self, places: Places) -> None:
        monitor.execute(places, "cont")

    def save_memory(self, server: ServerRecord, places: Places) -> bool:
        passthrough.refuse(server.spec, "suspended", "Pause or stop it instead.")
        size = server.spec.size.memory_mb * space.MIB
        with space.of(self.config).claim(size, "saving the server's memory"):
            self._write_memory(places)
        return True

    def _write_memory(self, places: Places) -> None:
        draft = places.memory.with_suffix(".draft")
        try:
            source, sink = _pipe()
            with source, sink, draft.open("wb") as file:
                monitor.execute(places, "getfd", {"fdname": "memory"}, sink.fileno())
                sink.close()
                monitor.execute(places, "migrate-set-parameters", {"max-bandwidth": 64 * space.GIB})
                monitor.execute(places, "migrate", {"uri": "fd:memory"})
                is_copied = _drain(source, file)
            ended = _await(places, "query-migrate", ("completed", "failed").__contains__)
            if ended != "completed" or not is_copied:
                raise AgentError("QEMU could not save the memory. Check the host's free disk.")
            file_system.commit(draft, places.memory)
        finally:
            draft.unlink(missing_ok=True)

    def flush(self, process: Process) -> None:
        """Do nothing, since QEMU has flushed on pausing."""

    def export(self, server: ServerRecord, places: Places, disk: Path, image: Path) -> None:
        spec = server.spec
        with contextlib.ExitStack() as opened:
            stack = [disk, *[places.image(spec.image)] * spec.image.is_file]
            own, *below = (opened.enter_context(each.open("rb")).fileno() for each in stack)
            out = opened.enter_context(image.open("wb")).fileno()
            os.chown(image, server.first_id, server.first_id)
            source = qemu.layered(own, next(iter(below), None), spec.image.format)
            commands.run(
                *commands.unprivileged(server.first_id),
                *("qemu-img", "convert", "-q", "-O", "qcow2", f"json:{json.dumps(source)}"),
                f"/proc/self/fd/{out}",
                files=[own, *below, out],
                timeout=_COPY_SECONDS,
            )

    def quiesce(self, places: Places, frozen: bool) -> None:
        (guest_agent.freeze if frozen else guest_agent.thaw)(places)

    def set_password(self, places: Places, user: str, password: str) -> None:
        guest_agent.set_password(places, user, password)

    def show_display(self, places: Places, client: socket.socket) -> None:
        if not vm_files.booted(places):
            raise AgentError(_OLDER_AGENT)
        name = f"vnc{client.fileno()}"
        monitor.execute(places, "getfd", {"fdname": name}, client.fileno())
        monitor.execute(places, "add_client", {"protocol": "vnc", "fdname": name})

    def consumption(self, places: Places, process: Process) -> tuple[int, int]:
        fields = Path(f"/proc/{process.pid}/stat").read_bytes().rpartition(b")")[2].split()
        ticks, pages = int(fields[11]) + int(fields[12]), int(fields[21])
        return ticks * 10**9 // os.sysconf("SC_CLK_TCK"), pages * os.sysconf("SC_PAGE_SIZE")

    def let_die(self, places: Places, may_drop: bool) -> None:
        """Do nothing, since nothing keeps a killed QEMU alive."""

    def add_port(self, places: Places, process: Process, port: messages.Port) -> None:
        name = f"net{port.slot}"
        with contextlib.ExitStack() as opened:
            monitor.execute(places, "getfd", {"fdname": name}, _open_tap(opened, places, port))
        monitor.execute(places, "netdev_add", {"type": "tap", "id": name, "fd": name})
        monitor.execute(places, "device_add", qemu_devices.interface(port, _hardware(places)))

    def shape_port(self, places: Places, port: messages.Port) -> None:
        limits = _hardware(places).limits
        vm_limits.limit_spliced(limits, devices.carrier_name_of(port.id))
        if limits.outbound and port.attachment == "tunnel":
            DirectPaths(self.config).keep_on_relay([port.id], Reason.LIMITED)

    def repair_port(self, places: Places, port: messages.Port) -> None:
        limits = _hardware(places).limits
        vm_limits.repair_interface(places.server_id, limits, devices.name_of(port))

    def remove_port(self, places: Places, port: messages.Port) -> None:
        card = qemu_devices.interface(port, _hardware(places))
        _eject(places, card["id"], "interface")
        with contextlib.suppress(MonitorFailed):
            monitor.execute(places, "netdev_del", {"id": card["netdev"]})

    def check_volumes(self, spec: messages.ServerSpec) -> None:
        """Accept any volumes, since only the guest reads what they hold."""

    def add_volume(
        self, server: ServerRecord, places: Places, process: Process, volume: messages.Volume
    ) -> None:
        if not server.has_disk_bridge:
            raise AgentError(_OLDER_AGENT)
        node = sockets.of(self.config).blockdev(
            places.server_id, volume, qemu_devices.node_of(volume.slot)
        )
        monitor.execute(places, "blockdev-add", node)
        monitor.execute(places, "device_add", qemu_devices.volume_disk(volume))

    def remove_volume(self, places: Places, process: Process, volume: messages.Volume) -> None:
        _eject(places, qemu_devices.volume_disk(volume)["id"], "volume")
        name = qemu_devices.node_of(volume.slot)

        def is_deleted() -> bool:
            with contextlib.suppress(MonitorFailed):
                monitor.execute(places, "blockdev-del", {"node-name": name})
            nodes = monitor.execute(places, "query-named-block-nodes", {"flat": True})
            return all(each["node-name"] != name for each in nodes)

        # A device gives up its node a moment after it has gone.
        if not monitor.wait_until(places, is_deleted, _EJECT_SECONDS, 0.1):
            raise AgentError("QEMU does not let go of the volume. Stop the server first.")

    def has_volume(self, places: Places, volume: messages.Volume) -> bool:
        is_root = volume.slot == messages.ROOT_SLOT
        return is_root or _has_device(places, qemu_devices.volume_disk(volume)["id"])

    def extend_volume(self, places: Places, volume: messages.Volume, size: int) -> None:
        name = qemu_devices.node_of(volume.slot)
        # A VM that has arrived paused has inactive disks, in each QEMU that has this command.
        if {"name": "blockdev-set-active"} in monitor.execute(places, "query-commands"):
            monitor.execute(places, "blockdev-set-active", {"node-name": name, "active": True})
        # QEMU learns the size as it reconnects, which it does only for a request.
        read = f'qemu-io {name} "read 0 512"'
        monitor.execute(places, "human-monitor-command", {"command-line": read})
        monitor.execute(places, "block_resize", {"node-name": name, "size": size})

    def ask_to_shut_down(self, places: Places, process: Process) -> None:
        with contextlib.suppress(MonitorFailed):
            monitor.execute(places, "system_powerdown")

    def clean_up(self, places: Places, may_drop: bool = True) -> None:
        """Clean up, also a QEMU that a dying agent has left and only its monitor reaches."""
        if monitor.socket_file(places).exists():
            with contextlib.suppress(MonitorFailed):
                monitor.execute(places, "quit")
        monitor.close(places)
        tpm.stop(places)
        with contextlib.suppress(AgentError):
            vm_limits.remove(places.server_id, _hardware(places).limits)


def _make_config_drive(server: ServerRecord, places: Places) -> None:
    commands.run(
        *(probes.iso_program(), "-quiet", "-r", "-J", "-V", "config-2"),
        *("-o", vm_files.drive(places), places.config_drive),
    )
    shutil.rmtree(places.config_drive)
    os.chown(vm_files.drive(places), server.first_id, server.first_id)


def _has_device(places: Places, device_id: str) -> bool:
    present = monitor.execute(places, "qom-list", {"path": "/machine/peripheral"})
    return any(each["name"] == device_id for each in present)


def _eject(places: Places, device_id: str, what: str) -> None:
    """Have the guest let go of a device, whose slot could otherwise not be used again."""
    deadline = time.monotonic() + _EJECT_SECONDS
    while _has_device(places, device_id):
        if time.monotonic() > deadline:
            raise AgentError(f"The guest does not let go of the {what}. Stop the server first.")
        with contextlib.suppress(MonitorFailed):
            monitor.execute(places, "device_del", {"id": device_id})
        monitor.wait_until(places, lambda: not _has_device(places, device_id), 0.5, 0.5)


def _await(places: Places, query: str, is_over: Callable[[str], bool]) -> str:
    def status() -> str:
        return str(monitor.execute(places, query).get("status"))

    if not monitor.wait_until(places, lambda: is_over(status()), _COPY_SECONDS, 0.1):
        raise AgentError(
            f"QEMU took more than {_COPY_SECONDS} seconds to save or load the VM's memory. Try "
            "again."
        )
    return status()


def _pipe() -> tuple[IO[bytes], IO[bytes]]:
    """A pipe for a VM's memory, since QEMU 11 migrates to and from no descriptor of a file."""
    source, sink = os.pipe()
    with contextlib.suppress(PermissionError):
        fcntl.fcntl(sink, fcntl.F_SETPIPE_SZ, space.MIB)
    return os.fdopen(source, "rb"), os.fdopen(sink, "wb")


def _drain(pipe: IO[bytes], file: IO[bytes]) -> bool:
    """Copy all that comes down a pipe, and return whether the file took it."""
    source = pipe.fileno()
    try:
        commands.run(
            "cat", f"/proc/self/fd/{source}", files=[source], into=file, timeout=_COPY_SECONDS
        )
    except CommandFailed:
        return False
    return True


def _piped(file: Path) -> IO[bytes]:
    source, sink = _pipe()
    with sink, file.open("rb") as content:
        commands.start(["cat"], source=content, output=sink)
    return source


def _platform(server: ServerRecord, places: Places) -> Platform | None:
    """Memory that is loaded keeps the one that it came from."""
    last, hardware = vm_files.booted(places), (server.rescue or server.spec).hardware
    if places.memory.exists() or server.migration:
        platform = replace(last.platform, qemu=hypervisor.version()) if last else None
    else:
        former = last.platform if last else None
        platform = hypervisor.platform_for(hardware, server.spec.size, former)
        own = places.rescue if server.rescue else places
        firmware.provide(hardware, own.folder, server.first_id)
    if platform:
        vm_files.note_boot(places, platform, hardware)
    return platform


def _hardware(places: Places) -> Hardware:
    """The hardware that a running VM was started with."""
    return last.hardware if (last := vm_files.booted(places)) else USUAL


def _open_all(
    opened: contextlib.ExitStack,
    server: ServerRecord,
    places: Places,
    console: socket.socket,
    tpm_output: IO[bytes],
) -> qemu.Descriptors:
    def listen(file: Path) -> int:
        listening = opened.enter_context(socket.socket(socket.AF_UNIX))
        listening.bind(str(file))
        listening.listen()
        return listening.fileno()

    hardware, owner, swtpm = (server.rescue or server.spec).hardware, server.first_id, None
    if hardware.tpm:
        swtpm = tpm.start(hardware.tpm, places, owner, tpm_output)
    files = {
        use: opened.enter_context(_piped(each) if use == "memory" else each.open("rb")).fileno()
        for use, each in vm_files.to_open(server, places).items()
    }
    return qemu.Descriptors(
        monitor=listen(monitor.socket_file(places)),
        console=console.fileno(),
        taps=[_open_tap(opened, places, port) for port in server.spec.ports],
        files=files,
        guest_agent=listen(guest_agent.socket_file(places)) if hardware.has_guest_agent else None,
        tpm=opened.enter_context(swtpm).fileno() if swtpm else None,
    )


def _open_tap(opened: contextlib.ExitStack, places: Places, port: messages.Port) -> int:
    """The device lasts for as long as QEMU holds the descriptor."""
    tap = opened.enter_context(_TUN.open("r+b", buffering=0))
    taps.attach(tap.fileno(), devices.name_of(port))
    vm_limits.limit_interface(places.server_id, _hardware(places).limits, devices.name_of(port))
    return tap.fileno()
