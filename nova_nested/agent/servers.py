"""The life of the servers on this host. They run on whether or not the agent does."""

import contextlib
import itertools
import logging
import os
import shutil
import signal
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping

import msgspec

from nova_nested import files
from nova_nested.agent import console, devices, stored
from nova_nested.agent.config import IDS_PER_SERVER, Config
from nova_nested.agent.errors import AgentError
from nova_nested.agent.images import ImageCache
from nova_nested.agent.ports import Ports
from nova_nested.agent.process import Process
from nova_nested.agent.runtimes.base import Runtime
from nova_nested.agent.server import Places, ServerRecord
from nova_nested.protocol import messages

LOG = logging.getLogger(__name__)

# A guest that is still booting may miss the first request to shut down.
_ASK_AGAIN_SECONDS = 5
_KILL_SECONDS = 30


class Servers:
    def __init__(
        self,
        config: Config,
        runtimes: Mapping[str, Runtime],
        ports: Ports,
        images: ImageCache,
    ) -> None:
        self.on_change: Callable[[], object] = lambda: None
        self._config = config
        self._runtimes = runtimes
        self._ports = ports
        self._images = images
        self._guard = threading.Lock()
        self._locks: weakref.WeakValueDictionary[str, threading.Lock] = (
            weakref.WeakValueDictionary()
        )
        self._records: dict[str, ServerRecord] = {}
        self._processes: dict[str, Process] = {}
        self._first_ids: dict[str, int] = {}

    def recover(self, start: bool = True) -> None:
        """Find the servers of an earlier agent, and after a reboot start those that ran."""
        for parent in (self._config.state_dir, self._config.run_dir):
            (parent / "servers").mkdir(0o700, exist_ok=True)
        due = []
        for folder in (self._config.state_dir / "servers").iterdir():
            places = self._places(folder.name)
            record = stored.read(places.record, ServerRecord)
            if record is None:
                shutil.rmtree(folder)
                continue
            self._records[folder.name] = record
            self._first_ids[folder.name] = record.first_id
            if process := Process.recall(places.process):
                self._watch(folder.name, process)
            elif start and record.start_on_boot and not places.process.exists():
                due.append(record)
        for record in due:
            try:
                self.start(record.spec.id, record.spec.ports)
            except (AgentError, OSError) as error:
                LOG.error("Cannot start server %s again: %s", record.spec.id, error)

    def states(self) -> dict[str, messages.Power]:
        return {
            server_id: messages.Power.RUNNING
            if self._running(server_id)
            else messages.Power.STOPPED
            for server_id in list(self._records)
        }

    def runtime(self, name: str) -> Runtime:
        runtime = self._runtimes.get(name)
        problems = runtime.problems() if runtime else ["Upgrade the agent."]
        if runtime is None or problems:
            raise AgentError(f"This host cannot run the {name} runtime. {problems[0]}")
        return runtime

    def create(self, request: messages.CreateServer) -> None:
        spec, places = request.spec, self._places(request.spec.id)
        runtime = self.runtime(spec.runtime)
        with self._locked(spec.id):
            self._destroy(spec.id)
            try:
                record = ServerRecord(spec=spec, first_id=self._allocate_ids(spec.id))
                places.folder.mkdir(0o700)
                for image in spec.images:
                    self._images.hold(image, places.image(image))
                places.config_drive.mkdir(0o700)
                for name, content in request.config_drive.items():
                    (places.config_drive / name).parent.mkdir(parents=True, exist_ok=True)
                    (places.config_drive / name).write_bytes(content)
                runtime.create(record, places)
                files.flush(places.disk)
                self._save(record)
                if request.start:
                    self._start(record)
            except BaseException:
                self._destroy(spec.id)
                self._images.drop_unused(spec.images)
                raise

    def start(self, server_id: str, ports: tuple[messages.Port, ...]) -> None:
        with self._locked(server_id):
            record = self._record(server_id)
            if not self._running(server_id):
                self._halt(record)
                spec = msgspec.structs.replace(record.spec, ports=ports)
                self._start(msgspec.structs.replace(record, spec=spec))

    def set_ports(self, server_id: str, ports: tuple[messages.Port, ...]) -> None:
        with self._locked(server_id):
            record, places = self._record(server_id), self._places(server_id)
            runtime, process = self.runtime(record.spec.runtime), self._running(server_id)
            staying = {port.id for port in ports}
            for port in record.spec.ports:
                if port.id not in staying:
                    if process:
                        runtime.remove_port(places, port)
                    self._ports.unplug(port)
            spec = msgspec.structs.replace(record.spec, ports=ports)
            if spec != record.spec:
                self._save(msgspec.structs.replace(record, spec=spec))
            for port in ports:
                if process and devices.name_of(port) not in devices.present():
                    runtime.add_port(places, process, port)
                if process:
                    self._ports.plug(port)

    def stop(self, server_id: str, grace_seconds: int) -> None:
        with self._locked(server_id):
            record = self._record(server_id)
            self._save(msgspec.structs.replace(record, start_on_boot=False))
            deadline = time.monotonic() + grace_seconds
            while (process := self._running(server_id)) and time.monotonic() < deadline:
                self._runtimes[record.spec.runtime].ask_to_shut_down(
                    self._places(server_id), process
                )
                process.wait(max(0, min(_ASK_AGAIN_SECONDS, deadline - time.monotonic())))
            self._halt(record)

    def destroy(self, server_id: str) -> None:
        with self._locked(server_id):
            self._destroy(server_id)
        self._images.evict()

    def console_output(self, server_id: str) -> bytes:
        self._record(server_id)
        return console.read(self._places(server_id).console_log)

    def _start(self, record: ServerRecord) -> None:
        spec, places = record.spec, self._places(record.spec.id)
        runtime = self.runtime(spec.runtime)
        self._save(msgspec.structs.replace(record, start_on_boot=True))
        places.run_folder.mkdir(0o700)
        try:
            prepared = runtime.prepare(record, places)
            self._processes[spec.id] = prepared.process
            try:
                console.start_keeping(prepared.console, prepared.process, places.console_log)
            finally:
                os.close(prepared.console)
            for port in spec.ports:
                self._ports.plug(port)
            runtime.run(places)
        except BaseException:
            self._halt(record)
            raise
        prepared.process.remember(places.process)
        self._watch(spec.id, prepared.process)
        LOG.info("Started server %s", spec.id)

    def _halt(self, record: ServerRecord) -> None:
        """Leave nothing of the server but its files."""
        spec, places = record.spec, self._places(record.spec.id)
        if process := self._running(spec.id):
            process.send(signal.SIGKILL)
            if not process.wait(_KILL_SECONDS):
                raise AgentError(f"Process {process.pid} does not die. Check the kernel's log.")
        self._processes.pop(spec.id, None)
        self._runtimes[spec.runtime].clean_up(places)
        for port in spec.ports:
            self._ports.unplug(port)
        shutil.rmtree(places.run_folder, ignore_errors=True)

    def _destroy(self, server_id: str) -> None:
        places = self._places(server_id)
        if record := self._records.get(server_id):
            self._halt(record)
            places.record.unlink()
            del self._records[server_id]
            LOG.info("Destroyed server %s", server_id)
        if places.folder.exists():
            shutil.rmtree(places.folder)
        self._first_ids.pop(server_id, None)

    def _watch(self, server_id: str, process: Process) -> None:
        def announce_end() -> None:
            process.wait()
            self.on_change()

        self._processes[server_id] = process
        threading.Thread(target=announce_end, daemon=True).start()

    def _running(self, server_id: str) -> Process | None:
        process = self._processes.get(server_id)
        return process if process and process.is_running else None

    def _allocate_ids(self, server_id: str) -> int:
        with self._guard:
            if len(self._first_ids) >= messages.MAX_SERVERS:
                raise AgentError(f"A host takes {messages.MAX_SERVERS} servers. Use another.")
            taken = set(self._first_ids.values())
            candidates = itertools.count(self._config.first_id, IDS_PER_SERVER)
            self._first_ids[server_id] = next(each for each in candidates if each not in taken)
            return self._first_ids[server_id]

    def _record(self, server_id: str) -> ServerRecord:
        if record := self._records.get(server_id):
            return record
        raise AgentError(
            "The server is not on this host. Rebuild it or delete it.",
            messages.Cause.SERVER_MISSING,
        )

    def _save(self, record: ServerRecord) -> None:
        stored.write(self._places(record.spec.id).record, record)
        self._records[record.spec.id] = record

    def _places(self, server_id: str) -> Places:
        return Places(self._config, server_id)

    @contextlib.contextmanager
    def _locked(self, server_id: str) -> Iterator[None]:
        with self._guard:
            lock = self._locks.setdefault(server_id, threading.Lock())
        with lock:
            yield
