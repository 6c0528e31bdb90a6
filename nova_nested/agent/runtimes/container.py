"""Containers, under crun or runc."""

import contextlib
import json
import os
import platform
import re
import signal
import socket
from pathlib import Path

from nova_nested.agent import commands, devices, mounts, space
from nova_nested.agent.errors import AgentError, CommandFailed
from nova_nested.agent.process import Process
from nova_nested.agent.runtimes import (
    archive,
    base,
    cgroup,
    launch,
    oci,
    resolver,
    rootfs,
    unpacking,
)
from nova_nested.agent.server import Places, ServerRecord
from nova_nested.protocol import messages

_PROGRAMS = {
    "find": "findutils",
    "grep": "grep",
    "gzip": "gzip",
    "ip": "iproute2",
    "losetup": "mount",
    "mkfs.ext4": "e2fsprogs",
    "mount": "mount",
    "nft": "nftables",
    "nsenter": "util-linux",
    "prlimit": "util-linux",
    "tar": "tar",
    "unshare": "util-linux",
}
# The first with overlays on ID-mapped layers, which containers of the first release have.
_OLDEST_KERNEL = (5, 19)
_SYSTEMD_POWER_OFF = signal.SIGRTMIN + 4
_NO_INIT = re.compile(r"executable file|open executable|exec: \"|Exec format error")


class ContainerRuntime(base.Runtime):
    """Runs a server as a system container, in a user namespace of its own."""

    def problems(self) -> list[str]:
        program = self._program()
        problems = commands.missing({program: Path(program).name, **_PROGRAMS})
        if tuple(map(int, re.findall(r"\d+", platform.release())[:2])) < _OLDEST_KERNEL:
            problems.append("The kernel is older than 5.19. Upgrade it.")
        if not Path("/dev/loop-control").exists():
            problems.append("There are no loop devices. Run 'modprobe loop'.")
        limit = Path("/proc/sys/user/max_user_namespaces")
        if not limit.exists() or not int(limit.read_text()):
            problems.append("User namespaces are off. Raise the sysctl user.max_user_namespaces.")
        return problems

    def import_image(self, request: messages.CommitImage, sent: Path, usable: Path) -> None:
        if request.image.format == "blocks":
            usable.hardlink_to(sent)
        else:
            free = space.of(self.config)
            unpacking.unpack(sent, usable, request.max_unpacked_gb, self._stage, free)

    def create(self, server: ServerRecord, places: Places) -> None:
        rootfs.create(server, places, self._stage)
        for path in (places.config_drive, *places.config_drive.rglob("*")):
            os.chown(path, server.first_id, server.first_id)

    def prepare(self, server: ServerRecord, places: Places) -> base.Prepared:
        pid_file, socket_file = places.run_folder / "pid", places.run_folder / "console"

        def create_in_private() -> None:
            stage, booted = self._stage, places.rescue if server.rescue else places
            spec = server.rescue or server.spec
            root = rootfs.mount(server, booted, stage)
            resolver.write(server, booted, stage)
            mounts.bind(booted.config_drive, stage / "config-drive")
            (stage / "cpuinfo").write_text(oci.cpu_info(spec.size.vcpus))
            bound = {oci.CONFIG_DRIVE: stage / "config-drive", oci.CPU_INFO: stage / "cpuinfo"}
            if server.rescue:
                bound[oci.RESCUED] = rootfs.mount(server, places, stage / "rescued")
            init = launch.of(spec, root)
            settings = oci.configuration(server, init, root, bound)
            (stage / "config.json").write_text(json.dumps(settings))
            tops = sorted(each.name for each in root.iterdir())
            try:
                self._oci(
                    *["--systemd-cgroup"] * cgroup.is_by_systemd(),
                    *("create", "--bundle", stage, "--console-socket", socket_file),
                    *("--pid-file", pid_file, places.server_id),
                )
            except CommandFailed as error:
                if not _NO_INIT.search(error.output):
                    raise
                raise AgentError(
                    f"it has no program {init.args[0]}. Upload a root filesystem with one, or set "
                    f"os_command_line on the image. At its top it has: {' '.join(tops[:8])}",
                    messages.Cause.IMAGE_UNUSABLE,
                ) from None

        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(socket_file))
            listener.listen()
            listener.settimeout(10)
            mounts.privately(self._stage, create_in_private)
            cgroup.delegate(places.server_id, server.first_id)
            process = Process(int(pid_file.read_text()))
            for port in server.spec.ports:
                _add_interface(process, port)
            with listener.accept()[0] as connection:
                console = socket.recv_fds(connection, 4096, 1, socket.MSG_CMSG_CLOEXEC)[1][0]
        return base.Prepared(process, console)

    def run(self, places: Places) -> None:
        self._oci("start", places.server_id)

    def add_port(self, places: Places, process: Process, port: messages.Port) -> None:
        _add_interface(process, port)

    def remove_port(self, places: Places, port: messages.Port) -> None:
        """The guest's end goes with the host's."""

    def ask_to_shut_down(self, places: Places, process: Process) -> None:
        """Inits differ in what they listen for. One ignores the signals that it does not."""
        if process.handles(_SYSTEMD_POWER_OFF):
            process.send(_SYSTEMD_POWER_OFF)
        else:
            process.send(signal.SIGPWR)
            process.send(signal.SIGTERM)

    def pause(self, places: Places) -> None:
        if self._status(places) == "running":
            self._oci("pause", places.server_id)

    def unpause(self, places: Places) -> None:
        if self._status(places) == "paused":
            self._oci("resume", places.server_id)

    def flush(self, process: Process) -> None:
        commands.run("sync", "--file-system", f"/proc/{process.pid}/root/.")

    def export(self, server: ServerRecord, places: Places, disk: Path, image: Path) -> None:
        def pack() -> None:
            with rootfs.reading(server, places, disk, self._stage) as root:
                archive.pack(root, image)

        mounts.privately(self._stage, pack)

    def whole_disk(self, server: ServerRecord, places: Places, disk: Path) -> Path:
        return rootfs.whole(server, places, disk, self._stage)

    def consumption(self, places: Places, process: Process) -> tuple[int, int]:
        return cgroup.consumption(places.server_id)

    def let_die(self, places: Places) -> None:
        cgroup.thaw(places.server_id)

    def clean_up(self, places: Places) -> None:
        if (self.config.run_dir / "oci" / places.server_id).exists():
            self._oci("delete", "--force", places.server_id)

    @property
    def _stage(self) -> Path:
        return self.config.run_dir / "stage"

    def _program(self) -> str:
        if self.config.oci_runtime:
            return self.config.oci_runtime
        usable = commands.find("crun") and not _has_hybrid_cgroups()
        return "crun" if usable or not (commands.find("runc") or _has_hybrid_cgroups()) else "runc"

    def _status(self, places: Places) -> str:
        return str(json.loads(self._oci("state", places.server_id))["status"])

    def _oci(self, *arguments: object) -> str:
        return commands.run(self._program(), "--root", self.config.run_dir / "oci", *arguments)


def _has_hybrid_cgroups() -> bool:
    """crun refuses a machine whose controllers are split between v1 and v2."""
    with contextlib.suppress(OSError):
        return bool(Path("/sys/fs/cgroup/unified/cgroup.controllers").read_text().strip())
    return False


def _add_interface(container: Process, port: messages.Port) -> None:
    name = f"eth{port.slot}"
    commands.run(
        *("ip", "link", "add", devices.name_of(port), "type", "veth", "peer", "name", name),
        *("address", port.mac, "mtu", port.mtu, "netns", container.pid),
    )
    # The protocol admits nothing but hex digits, dots, colons and a slash in these.
    lines = [
        *(f"address add {each} dev {name}{' nodad' * (':' in each)}" for each in port.addresses),
        f"link set {name} up",
        *(f"route replace {r.destination} via {r.via} dev {name} onlink" for r in port.routes),
    ]
    commands.run(
        *("nsenter", "--net", "--target", container.pid, "ip", "-batch", "-"),
        feed="\n".join(lines) + "\n",
    )
