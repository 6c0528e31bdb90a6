"""The life of the servers on this host. They run on whether or not the agent does."""

import contextlib
import logging
import os
import shutil
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent import futures
from pathlib import Path

from msgspec.structs import replace

from nova_nested.agent import migrate
from nova_nested.agent.config import IDS_PER_SERVER
from nova_nested.agent.errors import AgentError, VolumeStalled
from nova_nested.agent.network import devices
from nova_nested.agent.network.ports import Ports
from nova_nested.agent.runtime import console
from nova_nested.agent.runtime.base import Runtime
from nova_nested.agent.servers import local_disks, update_journal
from nova_nested.agent.servers.devices import ServerDevices
from nova_nested.agent.state.images import ImageCache
from nova_nested.agent.state.registry import Registry
from nova_nested.agent.state.server import Migration, Places, ServerRecord
from nova_nested.agent.system import background
from nova_nested.agent.volumes.sockets import VolumeSockets
from nova_nested.common import files, threads
from nova_nested.common.process import Process
from nova_nested.protocol import messages
from nova_nested.protocol.messages import Power

LOG = logging.getLogger(__name__)

# A guest that is still booting may miss the first request to shut down.
_ASK_AGAIN_SECONDS = 5
_KILL_SECONDS, _FLUSH_PAUSE = 30, 2
_BOOT_SECONDS, _BOOT_PAUSE, _BOOT_TRIES = 300, 3, 10


class Servers:
    """Creates, starts, stops and destroys servers, each under its own lock."""

    def __init__(
        self,
        registry: Registry,
        runtimes: Mapping[str, Runtime],
        ports: Ports,
        images: ImageCache,
        volumes: VolumeSockets,
        server_devices: ServerDevices,
    ) -> None:
        self.devices = server_devices
        self._registry = registry
        self._runtimes = runtimes
        self._ports = ports
        self._images = images
        self._volumes = volumes

    def take_up_running(self) -> None:
        """Look after the servers that an earlier agent has started."""
        self.wake_frozen()
        for server_id, record in list(self._registry.records.items()):
            if record and self._registry.running(server_id):
                if record.migration is not Migration.INCOMING:
                    self._ports.adopt(record.spec.ports)
                with background.logged(f"take up the volumes of server {server_id}"):
                    self._open_volumes(record)

    def start_after_boot(self) -> None:
        """Take up those that run, and start those that ran when the host went down."""
        self.take_up_running()
        for server_id, record in list(self._registry.records.items()):
            if (
                record
                and record.start_on_boot
                and not record.migration
                and server_id not in self._registry.supervised
                and not self._registry.running(server_id)
                and not self._registry.places(server_id).process.exists()
            ):
                self._registry.booting.add(server_id)
                if record.spec.volumes:
                    threads.start(self._boot_later, server_id)
        self._start_booting()

    def wait_for_volumes(self, server_id: str) -> None:
        """Wait for a server's volumes, which it cannot get without the cloud."""
        while (record := self._registry.records.get(server_id)) and record.spec.volumes:
            if self._volumes.is_served:
                return
            time.sleep(1)

    def keep_starting(self, seconds: float = _BOOT_SECONDS) -> None:
        """Try again those that did not start: the host's networks may come up after the agent."""
        deadline = time.monotonic() + seconds
        while self._booting_alone() and time.monotonic() < deadline:
            time.sleep(_BOOT_PAUSE)
            self._start_booting()
        if left := self._booting_alone():
            LOG.error(
                "Gave up starting these servers after the host's boot: %s", ", ".join(sorted(left))
            )
            self._registry.booting.difference_update(left)
            self._registry.on_change()

    def shut_down_all(self, grace_seconds: int) -> None:
        """Stop all servers before the host goes down. Those that ran start after its boot."""

        def shut_down(server_id: str) -> None:
            with (
                background.logged(f"shut server {server_id} down"),
                self._registry.locked(server_id),
            ):
                record = self._registry.record(server_id)
                if self._registry.running(server_id) and not record.migration:
                    self._runtimes[record.spec.runtime].unpause(self._registry.places(server_id))
                    self._ask_to_shut_down(record, grace_seconds)
                # A volume that is still mounted and stalled would hold up the host's own last sync.
                while not self._try_to_halt(record, may_drop=time.monotonic() > deadline):
                    time.sleep(_FLUSH_PAUSE)
                LOG.info("Shut server %s down", server_id)

        deadline, known = time.monotonic() + grace_seconds, self._registry
        running = [
            each
            for each, record in known.records.items()
            if known.running(each)
            or (record and record.spec.volumes and known.places(each).run_folder.exists())
        ]
        with futures.ThreadPoolExecutor(len(running) or 1) as pool:
            list(pool.map(shut_down, running))

    def wake_frozen(self) -> None:
        """Wake the servers that a cut-off snapshot has left frozen, or a full disk stopped."""
        # The lock of one that does not run may be held by a start that waits for a volume.
        for server_id in filter(self._registry.running, list(self._registry.records)):
            with background.logged(f"wake server {server_id}"), self._registry.locked(server_id):
                record = self._registry.records.get(server_id)
                if not record or record.resting or record.migration:
                    continue
                if self._registry.running(server_id) and server_id not in self._registry.leaving:
                    runtime, places = (
                        self._runtimes[record.spec.runtime],
                        self._registry.places(server_id),
                    )
                    runtime.unpause(places)
                    if places.quiesced.exists():
                        places.quiesced.unlink()
                        runtime.quiesce(places, frozen=False)

    def runtime(self, name: str) -> Runtime:
        runtime = self._runtimes.get(name)
        problems = runtime.problems() if runtime else ["Upgrade the agent."]
        if runtime is None or problems:
            raise AgentError(f"This host cannot run the {name} runtime. {problems[0]}")
        return runtime

    def create(self, request: messages.CreateServer) -> None:
        def make_files(record: ServerRecord, places: Places) -> None:
            self._make_files(record, places, request.config_drive)

        self.build(request.spec, make_files, request.start)

    def build(
        self,
        spec: messages.ServerSpec,
        make_files: Callable[[ServerRecord, Places], None],
        start: bool,
        migration: Migration | None = None,
    ) -> None:
        """Make a server, in place of any with its ID. A failure leaves nothing."""
        places = self._registry.places(spec.id)
        with self._registry.locked(spec.id), self.devices.claiming(spec):
            self._destroy(spec.id)
            try:
                with self._registry.reserving_ids(spec.id) as first_id:
                    record = ServerRecord(
                        spec=spec, first_id=first_id, id_count=IDS_PER_SERVER, migration=migration
                    )
                    self.runtime(spec.runtime).check_volumes(spec)
                    places.folder.mkdir(0o700)
                    places.unfinished.touch()
                    make_files(record, places)
                    # The other copy of a moved disk may be dropped as soon as this returns.
                    _flush(places)
                    self._registry.save(record)
                    places.unfinished.unlink()
                    files.flush(places.folder.parent)
                if start:
                    self._start(record)
            except BaseException:
                self._destroy(spec.id)
                self._images.drop_unused(spec.images)
                raise
        self._images.evict()

    def start(
        self,
        server_id: str,
        ports: tuple[messages.Port, ...],
        volumes: tuple[messages.Volume, ...] | None = None,
    ) -> None:
        with self._registry.locked(server_id):
            record = self._registry.record(server_id)
            if record.migration:
                raise AgentError(
                    "The server is in a live migration. Hard reboot the server if that migration "
                    "has failed."
                )
            if not self._registry.running(server_id) or server_id in self._registry.flushing:
                self._registry.forget_exit(server_id)
                self.halt(record)
                if volumes is None or self._registry.places(server_id).memory.exists():
                    volumes = record.spec.volumes
                self._start(
                    replace(record, spec=replace(record.spec, ports=ports, volumes=volumes))
                )
                return
            self._runtimes[record.spec.runtime].unpause(self._registry.places(server_id))
            if record.resting:
                self._mute(record, False)
                record = self._registry.save(record, resting=None, start_on_boot=True)
            self._set_ports(record, ports)

    def restart(self, record: ServerRecord) -> None:
        """Start a server whose process has ended. The caller holds its lock."""
        self.halt(record)
        self._start(record)

    def respawn(self, record: ServerRecord) -> None:
        """Restart a server without the cloud. Its volumes stay open, also if that fails."""
        spec = record.spec
        self._kill(spec.id, [self._runtimes[spec.runtime]], spec.ports, may_drop=False)
        self._launch(record)

    def shut_down(self, record: ServerRecord, grace_seconds: int) -> None:
        """End a server's process for `respawn` to follow. The caller holds its lock."""
        spec = record.spec
        self._ask_to_shut_down(record, grace_seconds)
        self._kill(spec.id, [self._runtimes[spec.runtime]], spec.ports, may_drop=False)

    def halt(self, record: ServerRecord, may_drop: bool = False) -> None:
        """Leave nothing of the server but its files. The caller holds its lock.

        Raises VolumeStalled while a volume has yet to take its last data, unless `may_drop`.
        """
        spec = record.spec
        self._kill(spec.id, [self._runtimes[spec.runtime]], spec.ports, may_drop)
        self._close_volumes(record)

    def restore(self, spec: messages.ServerSpec) -> None:
        with self._registry.locked(spec.id):
            if spec.id in self._registry.damaged():
                self._registry.restore(spec)
                if self._registry.running(spec.id):
                    self._open_volumes(self._registry.record(spec.id))
                LOG.info("Restored the record of server %s", spec.id)

    def set_ports(self, server_id: str, ports: tuple[messages.Port, ...]) -> None:
        with self._registry.locked(server_id):
            self._set_ports(self._registry.record(server_id), ports)

    def repair_ports(self) -> None:
        """Put back what another program has changed of the running servers' ports."""
        self._ports.repair()
        for server_id, record in list(self._registry.records.items()):
            if record and self._registry.running(server_id):
                runtime, places = (
                    self._runtimes[record.spec.runtime],
                    self._registry.places(server_id),
                )
                with background.logged(f"repair the limits of server {server_id}"):
                    for port in record.spec.ports:
                        runtime.repair_port(places, port)

    def pause(self, server_id: str, suspend: bool) -> None:
        with self._registry.locked(server_id):
            record, places = self._registry.record(server_id), self._registry.places(server_id)
            resting = Power.SUSPENDED if suspend else Power.PAUSED
            if not self._registry.running(server_id):
                if record.resting is resting:
                    return
                raise AgentError("The server is not running. Start it first.")
            runtime = self._runtimes[record.spec.runtime]
            # Noted first, so that a repeat or a start after a crash knows to wake it.
            self._registry.save(record, resting=resting, start_on_boot=False)
            try:
                runtime.pause(places)
                self._mute(record, True)
                # Nova does not quiesce a paused server for its snapshot.
                with background.logged(f"flush the volumes of server {server_id}"):
                    runtime.flush_volumes(places)
                if suspend and runtime.save_memory(record, places):
                    self.halt(record)
            except BaseException:
                runtime.unpause(places)
                self._mute(record, False)
                self._registry.save(record)
                raise

    def stop(self, server_id: str, grace_seconds: int) -> None:
        """Stop a server. No grace is a power cut, which does not wait for a stalled volume."""
        with self._registry.locked(server_id):
            record, places = self._registry.record(server_id), self._registry.places(server_id)
            # Nova stops a container that has ended, and its owner still wants to know how.
            ended = self._registry.exits.get(server_id, record.last_exit)
            last_exit = None if self._registry.running(server_id) else ended
            self._registry.save(record, start_on_boot=False, last_exit=last_exit)
            self._registry.forget_exit(server_id)
            is_frozen = record.resting or record.migration
            self._ask_to_shut_down(record, 0 if is_frozen else grace_seconds)
            try:
                self.halt(record, may_drop=not grace_seconds)
            except VolumeStalled:
                self._registry.save(self._registry.record(server_id), resting=None)
                if server_id not in self._registry.flushing:
                    self._registry.flushing.add(server_id)
                    threads.start(self._finish_stop, server_id)
                raise
            places.memory.unlink(missing_ok=True)
            # Nova stops only the copy that it takes for the server.
            if is_frozen:
                self._registry.save(record, start_on_boot=False, resting=None, migration=None)

    def rescue(self, request: messages.RescueServer) -> None:
        spec, places = request.spec, self._registry.places(request.spec.id)
        with self._registry.locked(spec.id):
            record = self._end_rescue(self._registry.record(spec.id))
            try:
                places.rescue.folder.mkdir(0o700)
                self._make_files(replace(record, spec=spec), places.rescue, request.config_drive)
                _flush(places.rescue)
                own = replace(record.spec, ports=spec.ports)
                self._start(replace(record, spec=own, rescue=spec))
            except BaseException:
                self._end_rescue(self._registry.record(spec.id))
                raise

    def end_rescue(self, server_id: str) -> None:
        with self._registry.locked(server_id):
            self._end_rescue(self._registry.record(server_id))

    def set_aside(self, server_id: str) -> None:
        known, places = self._registry, self._registry.places(server_id)
        with known.locked(server_id):
            if server_id not in known.records and server_id in known.aside:
                return
            self.halt(record := known.record(server_id))
            self._drop_aside(server_id)
            places.folder.rename(places.aside)
            known.aside[server_id] = record
            del known.records[server_id]

    def bring_back(self, server_id: str) -> None:
        known, places = self._registry, self._registry.places(server_id)
        with known.locked(server_id):
            if server_id in known.aside:
                self._destroy(server_id)
                places.aside.rename(places.folder)
                known.records[server_id] = known.aside[server_id]
                del known.aside[server_id]

    def drop_aside(self, server_id: str) -> None:
        with self._registry.locked(server_id):
            self._drop_aside(server_id)

    def destroy(self, server_id: str) -> None:
        with self._registry.locked(server_id):
            self._destroy(server_id)
        self._images.evict()

    def _booting_alone(self) -> list[str]:
        """The servers that can start without the cloud."""
        records = (
            (each, self._registry.records.get(each)) for each in list(self._registry.booting)
        )
        return [server_id for server_id, record in records if not record or not record.spec.volumes]

    def _start_booting(self) -> None:
        for server_id in self._booting_alone():
            self._boot(server_id)

    def _boot_later(self, server_id: str) -> None:
        for _ in range(_BOOT_TRIES):
            if server_id in self._registry.booting:
                self.wait_for_volumes(server_id)
                self._boot(server_id)
                time.sleep(_BOOT_PAUSE)
        self._registry.booting.discard(server_id)
        self._registry.on_change()

    def _boot(self, server_id: str) -> None:
        with background.logged(f"start server {server_id} again"), self._registry.locked(server_id):
            record = self._registry.records.get(server_id)
            if record and record.start_on_boot and not self._registry.running(server_id):
                self.restart(record)
            self._registry.booting.discard(server_id)

    def _open_volumes(self, record: ServerRecord) -> None:
        for volume in record.spec.volumes:
            self._volumes.open(record, volume.id)

    def _close_volumes(self, record: ServerRecord) -> None:
        for volume in record.spec.volumes:
            self._volumes.close(record.spec.id, volume.id)

    def _finish_stop(self, server_id: str) -> None:
        """Finish a stop once the server's volumes have taken its last data."""
        known = self._registry
        while server_id in known.flushing:
            time.sleep(_FLUSH_PAUSE)
            with background.logged(f"finish stopping server {server_id}"), known.locked(server_id):
                if server_id in known.flushing:
                    self._try_to_halt(known.record(server_id), may_drop=False)
        known.on_change()

    def _try_to_halt(self, record: ServerRecord, may_drop: bool) -> bool:
        with contextlib.suppress(VolumeStalled):
            self.halt(record, may_drop)
            return True
        return False

    def _ask_to_shut_down(self, record: ServerRecord, grace_seconds: int) -> None:
        places, deadline = self._registry.places(record.spec.id), time.monotonic() + grace_seconds
        while (process := self._registry.running(record.spec.id)) and time.monotonic() < deadline:
            if process.is_exiting:
                return
            self._runtimes[record.spec.runtime].ask_to_shut_down(places, process)
            process.wait(max(0, min(_ASK_AGAIN_SECONDS, deadline - time.monotonic())))

    def _make_files(self, record: ServerRecord, places: Places, drive: Mapping[str, bytes]) -> None:
        runtime = self.runtime(record.spec.runtime)
        for image in record.spec.images:
            self._images.hold(image, places.image(image))
        # Its link is now the only one that a server's own disk needs.
        self._images.forget(each for each in record.spec.images if not each.keep)
        write_config_drive(places, drive)
        if record.spec.boots_from_volume:
            # A folder with neither a record nor a disk would be taken for rubbish.
            places.disk.touch(0o600)
        local_disks.create(record, places, self._images)
        runtime.create(record, places)

    def _start(self, record: ServerRecord) -> None:
        try:
            self._launch(record)
        except BaseException:
            self._close_volumes(record)
            raise

    def _launch(self, record: ServerRecord) -> None:
        record = update_journal.put_back(self._registry, record)
        spec, places = record.spec, self._registry.places(record.spec.id)
        runtime = self.runtime(spec.runtime)
        if spec.boots_from_volume and all(v.slot != messages.ROOT_SLOT for v in spec.volumes):
            raise AgentError("The server's root volume is not attached. Hard reboot the server.")
        record = replace(migrate.upgrade_container(self._registry, record), last_exit=None)
        if not places.memory.exists():
            record = replace(record, has_disk_bridge=True)
        self._registry.save(record, start_on_boot=True, resting=None)
        places.run_folder.mkdir(0o700)
        try:
            self.devices.take(record)
            self._open_volumes(record)
            prepared = runtime.prepare(record, places)
            self._registry.processes[spec.id] = prepared.process
            try:
                console.start_keeping(prepared.console, prepared.process, places)
            finally:
                os.close(prepared.console)
            if not record.migration:
                for port in spec.ports:
                    self._ports.plug(port)
                    runtime.shape_port(places, port)
                runtime.run(places)
        except BaseException:
            self._kill(spec.id, [runtime], spec.ports, may_drop=True)
            if places.memory.exists():
                self._registry.save(record, start_on_boot=False, resting=Power.SUSPENDED)
            raise
        prepared.process.remember(places.process)
        self._registry.watch(spec.id, prepared.process)
        LOG.info("Started server %s", spec.id)

    def _set_ports(self, record: ServerRecord, ports: tuple[messages.Port, ...]) -> None:
        """Change every port, so that one that fails does not keep a rule of another open."""
        places, process = (
            self._registry.places(record.spec.id),
            self._registry.running(record.spec.id),
        )
        runtime = self._runtimes[record.spec.runtime]
        staying = {port.id for port in ports}

        def plug(port: messages.Port, guest: Process) -> None:
            if devices.name_of(port) not in devices.present():
                runtime.add_port(places, guest, port)
            self._ports.plug(port)
            runtime.shape_port(places, port)
            if record.resting:
                runtime.mute_port(port, True)

        present = {port.id: port for port in record.spec.ports}
        with contextlib.ExitStack() as in_any_case:
            for port in ports:
                if process and port.id in present:
                    in_any_case.callback(plug, port, process)
            for port in record.spec.ports:
                if port.id not in staying:
                    if process:
                        runtime.remove_port(places, port)
                    self._ports.unplug(port)
            for port in ports:
                if process and port.id in present:
                    gained = [each for each in port.routes if each not in present[port.id].routes]
                    runtime.add_routes(process, port, gained)
            if ports != record.spec.ports:
                self._registry.save(record, spec=replace(record.spec, ports=ports))
            for port in ports:
                if process and port.id not in present:
                    plug(port, process)

    def _mute(self, record: ServerRecord, is_muted: bool) -> None:
        for port in record.spec.ports:
            if devices.name_of(port) in devices.present():
                self._runtimes[record.spec.runtime].mute_port(port, is_muted)

    def _end_rescue(self, record: ServerRecord) -> ServerRecord:
        self.halt(record)
        record = self._registry.save(record, rescue=None, start_on_boot=False)
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(self._registry.places(record.spec.id).rescue.folder)
        return record

    def _kill(
        self,
        server_id: str,
        runtimes: Sequence[Runtime],
        ports: Sequence[messages.Port],
        may_drop: bool,
    ) -> None:
        places = self._registry.places(server_id)
        if process := self._registry.running(server_id):
            process.send(signal.SIGKILL)
            for runtime in runtimes:
                runtime.let_die(places, may_drop)
            if not process.wait(_KILL_SECONDS):
                raise AgentError(
                    f"The server's process {process.pid} does not die on SIGKILL. Have the host's "
                    "owner check the kernel's log."
                )
        self._registry.processes.pop(server_id, None)
        for runtime in runtimes:
            runtime.clean_up(places, may_drop)
        self._registry.flushing.discard(server_id)
        for port in ports:
            self._ports.unplug(port)
        shutil.rmtree(places.run_folder, ignore_errors=True)

    def _drop_aside(self, server_id: str) -> None:
        if server_id in self._registry.aside:
            _remove(self._registry.places(server_id).aside)
            del self._registry.aside[server_id]

    def _destroy(self, server_id: str) -> None:
        places = self._registry.places(server_id)
        if record := self._registry.records.get(server_id):
            self.halt(record, may_drop=True)
        elif server_id in self._registry.records:
            self._kill(server_id, list(self._runtimes.values()), (), may_drop=True)
        for folder in (places.export, places.folder):
            _remove(folder)
        self._registry.forget_exit(server_id)
        if server_id in self._registry.records:
            del self._registry.records[server_id]
            LOG.info("Destroyed server %s", server_id)


def write_config_drive(places: Places, drive: Mapping[str, bytes]) -> None:
    write_drive(places.config_drive, drive)


def write_drive(folder: Path, drive: Mapping[str, bytes]) -> None:
    folder.mkdir(0o700)
    for name, content in drive.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def _flush(places: Places) -> None:
    for each in (*places.folder.iterdir(), places.folder):
        files.flush(each)


def _remove(folder: Path) -> None:
    """Remove a server's folder, the disk first: one left without a record would be kept."""
    (folder / "disk").unlink(missing_ok=True)
    if folder.exists():
        shutil.rmtree(folder)
