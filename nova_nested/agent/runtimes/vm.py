"""VMs, under an unprivileged QEMU."""

import contextlib
import fcntl
import json
import os
import platform
import shutil
import socket
import struct
import subprocess
import threading
import time
from collections.abc import Callable
from pathlib import Path

from nova_nested.agent import commands, devices, space
from nova_nested.agent.errors import AgentError, MonitorFailed, UnusableImage
from nova_nested.agent.process import Process
from nova_nested.agent.runtimes import base, monitor, qemu
from nova_nested.agent.server import Places, ServerRecord
from nova_nested.agent.volumes import sockets
from nova_nested.common import files as file_system
from nova_nested.protocol import messages

_PROGRAMS = {
    qemu.PROGRAM: "qemu-system-x86",
    "qemu-img": "qemu-utils",
    "genisoimage": "genisoimage",
    "ip": "iproute2",
    "nft": "nftables",
    "setpriv": "util-linux",
    "unshare": "util-linux",
}
_TUN = Path("/dev/net/tun")
_TUNSETIFF = 0x400454CA
_TAP_WITH_VIRTIO_HEADER = 0x0002 | 0x1000 | 0x4000
_QCOW2_SIZE = struct.Struct(">24xQ")
_GIB = 1024**3
_SECTOR = 512
# The magic, the version, the offset of a backing file's name, and the incompatible features.
_QCOW2_HEADER, _QCOW2_DATA_FILE = struct.Struct(">4sIQ56xQ"), 1 << 2
_EJECT_SECONDS = 30
_MEMORY_KEPT = "The saved memory did not load, and is kept. Try again, or hard reboot to drop it."
_COPY_SECONDS = commands.LONG_SECONDS


class VmRuntime(base.Runtime):
    """Runs a server as a QEMU process, under a user ID of its own."""

    def problems(self) -> list[str]:
        if platform.machine() != "x86_64":
            return ["VMs need an x86_64 host. Use containers on this one."]
        problems = commands.missing(_PROGRAMS)
        if not _TUN.exists():
            problems.append(f"There is no {_TUN}. Run 'modprobe tun'.")
        return problems

    def import_image(self, request: messages.CommitImage, sent: Path, usable: Path) -> None:
        if request.image.format == "qcow2":
            _check_stands_alone(sent)
        usable.hardlink_to(sent)

    def create(self, server: ServerRecord, places: Places) -> None:
        if not server.spec.boots_from_volume:
            _make_disk(server.spec, places)
        commands.run(
            *("genisoimage", "-quiet", "-r", "-J", "-V", "config-2"),
            *("-o", _drive(places), places.config_drive),
        )
        shutil.rmtree(places.config_drive)
        for file in (places.disk, _drive(places)):
            os.chown(file, server.first_id, server.first_id)

    def prepare(self, server: ServerRecord, places: Places) -> base.Prepared:
        spec, files = server.spec, _files(server, places)
        ours, theirs = socket.socketpair()
        with ours:
            with theirs, socket.socket(socket.AF_UNIX) as control, contextlib.ExitStack() as opened:
                control.bind(str(monitor.socket_file(places)))
                control.listen()
                given = qemu.Descriptors(
                    control.fileno(),
                    theirs.fileno(),
                    [_open_tap(opened, port) for port in spec.ports],
                    {use: opened.enter_context(f.open("rb")).fileno() for use, f in files.items()},
                )
                kvm_group = qemu.KVM.stat().st_gid if qemu.has_kvm() else None
                child = subprocess.Popen(
                    qemu.command(server, given, kvm_group, sockets.of(self.config)),
                    pass_fds=given.all(),
                    stdin=subprocess.DEVNULL,
                    stdout=given.console,
                    stderr=given.console,
                    env=commands.ENVIRONMENT,
                    cwd="/",
                    start_new_session=True,
                )
            process = Process(child.pid)
            threading.Thread(target=child.wait, daemon=True).start()
            try:
                monitor.execute(places, "query-status")
            except MonitorFailed:
                child.kill()
                words = ours.recv(4096).decode(errors="replace").strip().rpartition("\n")[2]
                failure = _MEMORY_KEPT if "memory" in files else "QEMU did not start:"
                raise AgentError(f"{failure} {words}") from None
            return base.Prepared(process, ours.detach())

    def run(self, places: Places) -> None:
        if places.memory.exists():
            try:
                _await(places, "query-status", lambda status: status != "inmigrate")
            except MonitorFailed:
                raise AgentError(_MEMORY_KEPT) from None
            # Once the guest runs, that memory no longer matches its disk.
            places.memory.unlink()
            file_system.flush(places.folder)
        monitor.execute(places, "cont")

    def pause(self, places: Places) -> None:
        monitor.execute(places, "stop")

    def unpause(self, places: Places) -> None:
        monitor.execute(places, "cont")

    def save_memory(self, server: ServerRecord, places: Places) -> bool:
        size = server.spec.size.memory_mb * space.MIB
        with space.of(self.config).claim(size, "saving the server's memory"):
            self._write_memory(places)
        return True

    def _write_memory(self, places: Places) -> None:
        draft = places.memory.with_suffix(".draft")
        try:
            with draft.open("wb") as file:
                monitor.execute(places, "getfd", {"fdname": "memory"}, file.fileno())
            monitor.execute(places, "migrate-set-parameters", {"max-bandwidth": 64 * _GIB})
            monitor.execute(places, "migrate", {"uri": "fd:memory"})
            ended = _await(places, "query-migrate", ("completed", "failed").__contains__)
            if ended != "completed":
                raise AgentError("QEMU could not save the memory. Check the host's free disk.")
            file_system.commit(draft, places.memory)
        finally:
            draft.unlink(missing_ok=True)

    def flush(self, process: Process) -> None:
        """QEMU has, on pausing."""

    def export(self, server: ServerRecord, places: Places, disk: Path, image: Path) -> None:
        spec = server.spec
        with (
            disk.open("rb") as own,
            places.image(spec.image).open("rb") as below,
            image.open("wb") as out,
        ):
            os.chown(image, server.first_id, server.first_id)
            source = qemu.layered(own.fileno(), below.fileno(), spec.image.format)
            commands.run(
                *qemu.unprivileged(server.first_id),
                *("qemu-img", "convert", "-q", "-O", "qcow2", f"json:{json.dumps(source)}"),
                f"/proc/self/fd/{out.fileno()}",
                files=[own.fileno(), below.fileno(), out.fileno()],
                timeout=_COPY_SECONDS,
            )

    def consumption(self, places: Places, process: Process) -> tuple[int, int]:
        fields = Path(f"/proc/{process.pid}/stat").read_bytes().rpartition(b")")[2].split()
        ticks, pages = int(fields[11]) + int(fields[12]), int(fields[21])
        return ticks * 10**9 // os.sysconf("SC_CLK_TCK"), pages * os.sysconf("SC_PAGE_SIZE")

    def let_die(self, places: Places) -> None:
        """Nothing holds QEMU up."""

    def add_port(self, places: Places, process: Process, port: messages.Port) -> None:
        name = f"net{port.slot}"
        with contextlib.ExitStack() as opened:
            monitor.execute(places, "getfd", {"fdname": name}, _open_tap(opened, port))
        monitor.execute(places, "netdev_add", {"type": "tap", "id": name, "fd": name})
        monitor.execute(places, "device_add", qemu.interface(port))

    def remove_port(self, places: Places, port: messages.Port) -> None:
        card = qemu.interface(port)
        _eject(places, card["id"], "interface")
        with contextlib.suppress(MonitorFailed):
            monitor.execute(places, "netdev_del", {"id": card["netdev"]})

    def check_volume(self, volume: messages.Volume) -> None:
        """Only the guest reads what it holds."""

    def add_volume(
        self, server: ServerRecord, places: Places, process: Process, volume: messages.Volume
    ) -> None:
        if not server.has_disk_bridge:
            raise AgentError("An older agent has started this VM. Hard reboot it first.")
        node = sockets.of(self.config).blockdev(volume, qemu.node_of(volume.slot))
        monitor.execute(places, "blockdev-add", node)
        monitor.execute(places, "device_add", qemu.volume_device(volume))

    def remove_volume(self, places: Places, process: Process, volume: messages.Volume) -> None:
        _eject(places, qemu.volume_device(volume)["id"], "volume")
        name, deadline = qemu.node_of(volume.slot), time.monotonic() + _EJECT_SECONDS
        # A device gives up its node a moment after it has gone.
        while any(
            n["node-name"] == name for n in monitor.execute(places, "query-named-block-nodes")
        ):
            try:
                monitor.execute(places, "blockdev-del", {"node-name": name})
            except MonitorFailed:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.1)

    def extend_volume(self, places: Places, volume: messages.Volume, size: int) -> None:
        name = qemu.node_of(volume.slot)
        # QEMU learns the size as it reconnects, which it does only for a request.
        read = f'qemu-io {name} "read 0 512"'
        monitor.execute(places, "human-monitor-command", {"command-line": read})
        monitor.execute(places, "block_resize", {"node-name": name, "size": size})

    def ask_to_shut_down(self, places: Places, process: Process) -> None:
        with contextlib.suppress(MonitorFailed):
            monitor.execute(places, "system_powerdown")

    def clean_up(self, places: Places) -> None:
        """An agent that died while starting a VM has left one that only its monitor reaches."""
        if monitor.socket_file(places).exists():
            with contextlib.suppress(MonitorFailed):
                monitor.execute(places, "quit")


def _make_disk(spec: messages.ServerSpec, places: Places) -> None:
    needed = _virtual_size(places.image(spec.image), spec.image)
    size = spec.size.disk_gb * _GIB or needed + -needed % _SECTOR
    if needed > size:
        raise UnusableImage(
            f"its disk of {needed / _GIB:.1f} GiB is larger than the flavor's "
            f"{spec.size.disk_gb} GiB. Use a larger flavor."
        )
    # The image is named only at each start, so nothing running as root ever parses it.
    commands.run("qemu-img", "create", "-q", "-f", "qcow2", places.disk, size)


def _eject(places: Places, device_id: str, what: str) -> None:
    """The guest has to let go of a device, or its slot could not be used again."""
    deadline = time.monotonic() + _EJECT_SECONDS
    while any(
        each["name"] == device_id
        for each in monitor.execute(places, "qom-list", {"path": "/machine/peripheral"})
    ):
        if time.monotonic() > deadline:
            raise AgentError(f"The guest does not let go of the {what}. Stop it first.")
        with contextlib.suppress(MonitorFailed):
            monitor.execute(places, "device_del", {"id": device_id})
        time.sleep(0.5)


def _files(server: ServerRecord, places: Places) -> dict[str, Path]:
    spec, booted = (server.rescue, places.rescue) if server.rescue else (server.spec, places)
    images = {"image": spec.image, "kernel": spec.kernel, "ramdisk": spec.ramdisk}
    found = {
        use: booted.image(image) for use, image in images.items() if image and image in spec.images
    }
    found |= {"disk": booted.disk, "config-drive": _drive(booted)}
    found |= {qemu.node_of(d.slot): places.local_disk(d.slot) for d in server.spec.local_disks}
    if server.rescue and not server.spec.boots_from_volume:
        found |= {"rescued-disk": places.disk, "rescued-image": places.image(server.spec.image)}
    return found | ({"memory": places.memory} if places.memory.exists() else {})


def _await(places: Places, query: str, is_over: Callable[[str], bool]) -> str:
    deadline = time.monotonic() + _COPY_SECONDS
    while not is_over(status := str(monitor.execute(places, query).get("status"))):
        if time.monotonic() > deadline:
            raise AgentError(f"QEMU took more than {_COPY_SECONDS} seconds over the memory.")
        time.sleep(0.1)
    return status


def _drive(places: Places) -> Path:
    return places.folder / "config-drive.iso"


def _virtual_size(file: Path, image: messages.Image) -> int:
    if image.format != "qcow2":
        return file.stat().st_size
    with file.open("rb") as header:
        return int(_QCOW2_SIZE.unpack(header.read(_QCOW2_SIZE.size))[0])


def _check_stands_alone(qcow2: Path) -> None:
    """The worker inspects images, but a moved disk comes straight from another host."""
    with qcow2.open("rb") as file:
        header = file.read(_QCOW2_HEADER.size).ljust(_QCOW2_HEADER.size, b"\0")
    magic, version, backing_file, features = _QCOW2_HEADER.unpack(header)
    if magic != b"QFI\xfb" or backing_file or (version > 2 and features & _QCOW2_DATA_FILE):
        raise UnusableImage("it is not a qcow2 that stands alone.")


def _open_tap(opened: contextlib.ExitStack, port: messages.Port) -> int:
    """The device lasts for as long as QEMU holds the descriptor."""
    tap = opened.enter_context(_TUN.open("r+b", buffering=0))
    request = struct.pack("16sH22x", devices.name_of(port).encode(), _TAP_WITH_VIRTIO_HEADER)
    fcntl.ioctl(tap, _TUNSETIFF, request)
    return tap.fileno()
