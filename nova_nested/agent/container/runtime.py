"""Containers, under crun or runc."""

import contextlib
import functools
import json
import logging
import os
import re
import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from nova_nested.agent.config import Config
from nova_nested.agent.container import (
    archive,
    bundle,
    container_disks,
    device_edits,
    exits,
    fuse,
    live_volumes,
    lxcfs,
    network_files,
    oci,
    oci_exec,
    probes,
    publishing,
    resizing,
    rootfs,
    syncs,
    system_setup,
    unpacking,
)
from nova_nested.agent.container.block_file import BlockFile
from nova_nested.agent.container.spare_disks import SpareDisks
from nova_nested.agent.container.started import Started, StartedContainers
from nova_nested.agent.errors import AgentError, CommandFailed, UnusableImage
from nova_nested.agent.network import devices
from nova_nested.agent.runtime import base, console, execution, healthcheck
from nova_nested.agent.state import space
from nova_nested.agent.state.server import Places, ServerRecord
from nova_nested.agent.system import background, cgroup, commands, mounts
from nova_nested.common.process import Process
from nova_nested.protocol import messages
from nova_nested.protocol.features import Feature

LOG = logging.getLogger(__name__)

_SYSTEMD_POWER_OFF = signal.SIGRTMIN + 4
_LOST_VOLUME_GRACE = 10
_NO_INIT = re.compile(r"executable file|open executable|exec: \"|Exec format error")


class ContainerRuntime(base.Runtime):
    """Runs a server as a system or an application container, in a user namespace of its own."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._started = StartedContainers(config)
        self._spares = SpareDisks(config, self._stage)
        # The applications that have been sent their stop signal.
        self._asked: set[str] = set()
        # Which start of lxcfs each container has been shown.
        self._lxcfs: dict[str, int | None] = {}

    def problems(self) -> list[str]:
        return probes.problems(self._program())

    def features(self) -> dict[Feature, list[str]]:
        return probes.features()

    def shortcomings(self) -> list[str]:
        if problem := syncs.problem(self._program()):
            return [f"sync in a container waits for its neighbours' stalled volumes. {problem}"]
        return []

    def import_image(self, request: messages.ReceiveImage, sent: Path, usable: Path) -> None:
        if request.image.format == "blocks":
            usable.hardlink_to(sent)
        else:
            free = space.of(self.config)
            unpacking.unpack(sent, usable, request.max_unpacked_gb, self._stage, free)

    def create(self, server: ServerRecord, places: Places) -> None:
        if not server.spec.boots_from_volume:
            if self._spares.take(server.spec, places.disk):
                places.image(server.spec.image).unlink()
            else:
                rootfs.create(server, places, self._stage)
            self._spares.replenish(server.spec)
        _give_config_drive(server, places)

    def resize(self, server: ServerRecord, places: Places) -> None:
        if not server.spec.boots_from_volume:
            resizing.grow(places, server.spec.size.disk_gb * space.GIB)
        _give_config_drive(server, places)

    def revert_resize(self, former: Places, first_id: int, disk_bytes: int) -> None:
        resizing.shrink(former, disk_bytes)

    def prepare(self, server: ServerRecord, places: Places) -> base.Prepared:
        pid_file, socket_file = places.run_folder / "pid", places.run_folder / "console"

        def create_in_private() -> bundle.Bundle:
            start = functools.partial(self._started.add, server, places)
            made = bundle.make(server, places, self._stage, start, root_volume, sync_settings)
            counters = cgroup.oom_counters(places.server_id)
            command = (
                *(*self._runtime(), *["--systemd-cgroup"] * cgroup.is_by_systemd()),
                *("create", "--bundle", self._stage, "--console-socket", socket_file),
                *("--pid-file", pid_file, places.server_id),
            )
            with (
                exits.result_file(places.exit_status) as result,
                Path(os.devnull).open("rb") as nothing,
                commands.output_file() as output,
            ):
                if exits.run(command, (nothing, output, output), result, pid_file, counters):
                    error = CommandFailed(self._program(), commands.last_words(output))
                    raise device_edits.hook_failure(error, self._stage) or _explained(error, made)
            return made

        sync_settings = syncs.settings(self._program(), places)
        with (
            oci_exec.console_socket(socket_file) as listener,
            syncs.listening(self._program(), places) as serve_syncs,
        ):
            with container_disks.connected(server, places) as root_volume:
                made = mounts.privately(self._stage, create_in_private)
            cgroup.delegate(places.server_id, server.first_id)
            process = Process(int(pid_file.read_text()))
            serve_syncs(process)
            if not made.started.launch.is_application:
                _uncover(places.server_id, process)
                # After that, or what covers a part of /proc would reach the uncovered one.
                system_setup.share_mounts(places.server_id, process)
                network_files.fill_run(server, process, made.in_run)
            self._show_lxcfs(places.server_id, process, lxcfs.instance())
            for port in server.spec.ports:
                _add_interface(process, port)
            publishing.open_ports(server, places, process, made.started.launch.is_application)
            return base.Prepared(process, oci_exec.receive_terminal(listener))

    def run(self, places: Places) -> None:
        self._oci("start", places.server_id)

    def add_port(self, places: Places, process: Process, port: messages.Port) -> None:
        _add_interface(process, port)

    def remove_port(self, places: Places, port: messages.Port) -> None:
        """Do nothing, since the guest's end of the device goes with the host's."""

    def add_routes(
        self, process: Process, port: messages.Port, routes: Sequence[messages.Route]
    ) -> None:
        for route in routes:
            try:
                _ip_inside(process, [f"route add {_route(route, port)}"])
            except CommandFailed as error:
                # The guest has such a route of its own, or has changed the interface.
                LOG.warning("Port %s gets no route to %s: %s", port.id, route.destination, error)

    def mute_port(self, port: messages.Port, is_muted: bool) -> None:
        """Mute a port, since the kernel would answer on the network for a frozen container."""
        root = ("dev", devices.name_of(port), "root")
        if is_muted:
            commands.run("tc", "qdisc", "replace", *root, "pfifo", "limit", 0)
        elif "qdisc pfifo " in commands.run("tc", "qdisc", "show", *root):
            commands.run("tc", "qdisc", "delete", *root)

    def check_volumes(self, spec: messages.ServerSpec) -> None:
        container_disks.check(self.config, spec)

    def add_volume(
        self, server: ServerRecord, places: Places, process: Process, volume: messages.Volume
    ) -> None:
        self._live(places, process).add(volume)

    def remove_volume(self, places: Places, process: Process, volume: messages.Volume) -> None:
        if (file := BlockFile(places, volume.slot)).is_mounted:
            self._live(places, process).remove(volume)
        container_disks.release(file)

    def extend_volume(self, places: Places, volume: messages.Volume, size: int) -> None:
        live_volumes.grow(places, volume, size)

    def flush_volumes(self, places: Places) -> None:
        live_volumes.flush_all(places)

    def quiesce(self, places: Places, frozen: bool) -> None:
        with contextlib.ExitStack() as thaw:
            thaw.callback(self.unpause, places)
            if frozen:
                # The first flush keeps the pause short.
                live_volumes.flush_all(places)
                self.pause(places)
                live_volumes.flush_all(places)
                thaw.pop_all()

    def ask_to_shut_down(self, places: Places, process: Process) -> None:
        """Signal the guest. An application is asked once, since many hurry at a second signal."""
        started = self._started.get(places.server_id)
        if started and started.launch.is_application:
            if places.server_id not in self._asked:
                self._asked.add(places.server_id)
                process.send(started.launch.stop_signal or signal.SIGTERM)
        elif started and started.launch.stop_signal:
            process.send(started.launch.stop_signal)
        elif process.program == "systemd":
            process.send(_SYSTEMD_POWER_OFF)
        else:
            # Other inits differ in what they listen for, and each ignores the rest.
            process.send(signal.SIGPWR)
            process.send(signal.SIGTERM)

    def ending(self, places: Places) -> base.Ending | None:
        ending = exits.ending_in(places.exit_status)
        if ending and _volume_lost(places).exists():
            return base.Ending(is_reboot=True, exit=ending.exit or messages.Exit(0))
        return ending

    def refresh(self, running: Mapping[str, Process]) -> None:
        current = lxcfs.instance()
        for server_id, process in running.items():
            if self._lxcfs.get(server_id, -1) != current:
                self._show_lxcfs(server_id, process, current)
            places = Places(self.config, server_id)
            with background.logged(f"check the volumes of server {server_id}"):
                for file in BlockFile.all_of(places):
                    # So that a delete need not wait to find a stall that is old.
                    file.watch_requests()
                self._end_if_volume_is_lost(places, process)
            with background.logged(f"check the sync of server {server_id}"):
                syncs.repair(places, process)
            with background.logged(f"publish the ports of server {server_id}"):
                publishing.repair(places, process)

    def execute(self, places: Places, command: execution.Command) -> execution.Running:
        started = self._started_as(places)
        if process := Process.recall(places.process):
            syncs.repair(places, process)
        # runc starts from where the root was, which only a private namespace has had.
        (self._stage / "root").mkdir(exist_ok=True)
        return oci_exec.start(self._runtime(), places, started, command)

    def healthcheck(self, server: ServerRecord) -> healthcheck.Check | None:
        if not (started := self._started.get(server.spec.id)):
            return None
        return healthcheck.merged(started.launch.check, server.spec.config.healthcheck)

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
            with rootfs.reading(disk, self._stage) as root:
                archive.pack(root, image)

        mounts.privately(self._stage, pack)

    def consumption(self, places: Places, process: Process) -> tuple[int, int]:
        return cgroup.consumption(places.server_id)

    def let_die(self, places: Places, may_drop: bool) -> None:
        cgroup.thaw(places.server_id)
        if started := self._started.get(places.server_id):
            fuse.abort_connections(started.ids.host_ids, self._stage)
        container_disks.release_all(places, may_drop)

    def clean_up(self, places: Places, may_drop: bool = True) -> None:
        if (self.config.run_dir / "oci" / places.server_id).exists():
            self._oci("delete", "--force", places.server_id)
        publishing.close_ports(places)
        container_disks.release_all(places, may_drop)
        self._started.remove(places.server_id)
        self._asked.discard(places.server_id)
        self._lxcfs.pop(places.server_id, None)

    def _started_as(self, places: Places) -> Started:
        if not (started := self._started.get(places.server_id)):
            raise AgentError(
                "An older agent has started this container. Reboot the server, and try again."
            )
        return started

    def _live(self, places: Places, process: Process) -> live_volumes.LiveVolumes:
        frozen = functools.partial(self._frozen, places)
        return live_volumes.LiveVolumes(places, process, self._started_as(places), frozen)

    @contextlib.contextmanager
    def _frozen(self, places: Places) -> Iterator[None]:
        """A container that was paused before stays so."""
        was_running = self._status(places) == "running"
        try:
            self.pause(places)
            yield
        finally:
            if was_running:
                self.unpause(places)

    def _end_if_volume_is_lost(self, places: Places, process: Process) -> None:
        """End a container whose volume is broken. `ending` has it started with a new mount."""
        broken = [each.volume_id for each in BlockFile.all_of(places) if each.is_broken]
        if not broken or self._status(places) != "running":
            return
        if not (noted := _volume_lost(places)).exists():
            noted.touch()
            LOG.error("Server %s has lost volume %s", places.server_id, broken[0])
            console.note(
                places,
                f"The container has lost volume {broken[0]}, since a process on the host has "
                "ended. The container is started again. Data that it had not flushed is lost.",
            )
            self.ask_to_shut_down(places, process)
        elif time.time() - noted.stat().st_mtime > _LOST_VOLUME_GRACE:
            process.send(signal.SIGKILL)

    def _show_lxcfs(self, server_id: str, process: Process, current: int | None) -> None:
        """Show lxcfs's files in the container if possible. It does well enough without."""
        started = self._started.get(server_id)
        if started and not started.launch.is_application:
            self._lxcfs[server_id] = current
            try:
                lxcfs.show(process, current)
            except (AgentError, OSError) as error:
                LOG.warning("Cannot mount lxcfs in server %s: %s", server_id, error)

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
        return commands.run(*self._runtime(), *arguments)

    def _runtime(self) -> list[str]:
        return [self._program(), "--root", str(self.config.run_dir / "oci")]


def _give_config_drive(server: ServerRecord, places: Places) -> None:
    for path in (places.config_drive, *places.config_drive.rglob("*")):
        os.chown(path, server.first_id, server.first_id)


def _volume_lost(places: Places) -> Path:
    return places.run_folder / "lost-volume"


def _uncover(server_id: str, container: Process) -> None:
    """Uncover the container's kernel filesystems if possible. Only engines inside need that."""
    for covered, place in oci.UNCOVERED.items():
        bind = functools.partial(mounts.cover, Path(place), Path(covered))
        try:
            mounts.inside(container.descriptor, bind)
        except AgentError as error:
            LOG.warning("Containers in server %s may not get %s: %s", server_id, covered, error)


def _explained(error: CommandFailed, made: bundle.Bundle) -> AgentError:
    launch = made.started.launch
    if not _NO_INIT.search(error.output):
        return error
    if launch.is_application:
        return UnusableImage(
            f"it has no program {launch.args[0]}, or that is not executable. "
            "Correct the image's entrypoint, or name another in #container-config."
        )
    return UnusableImage(
        f"it has no program {launch.args[0]}. Upload a root filesystem with one, or set "
        f"os_command_line on the image. At its top it has: {' '.join(made.tops[:8])}"
    )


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
        *(f"route replace {_route(each, port)}" for each in port.routes),
    ]
    _ip_inside(container, lines)


def _route(route: messages.Route, port: messages.Port) -> str:
    via = f" via {route.via} onlink" if route.via else ""
    return f"{route.destination} dev eth{port.slot}{via}"


def _ip_inside(container: Process, lines: Sequence[str]) -> None:
    commands.run(
        *("nsenter", "--net", "--target", container.pid, "ip", "-batch", "-"),
        feed="\n".join(lines) + "\n",
    )
