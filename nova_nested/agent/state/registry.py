"""Which servers this host has: their records, processes, ID ranges and locks."""

import bisect
import contextlib
import errno
import itertools
import logging
import shutil
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from nova_nested.agent.config import IDS_PER_SERVER, Config
from nova_nested.agent.errors import AgentError
from nova_nested.agent.state import stored
from nova_nested.agent.state.server import Places, ServerRecord
from nova_nested.common import threads
from nova_nested.common.locks import Locks
from nova_nested.common.process import Process
from nova_nested.protocol import messages
from nova_nested.protocol.messages import Power

LOG = logging.getLogger(__name__)


class Registry:
    """The servers' records and processes. One whose record cannot be read has None."""

    def __init__(self, config: Config) -> None:
        self.on_change: Callable[[], object] = lambda: None
        # Called under the server's lock, once its process runs.
        self.on_start: Callable[[str], None] = lambda server_id: None
        # Decides what follows when a server's process has ended, and takes its time.
        self.on_end: Callable[[str], None] = lambda server_id: self.supervised.discard(server_id)
        self.records: dict[str, ServerRecord | None] = {}
        self.aside: dict[str, ServerRecord | None] = {}
        self.processes: dict[str, Process] = {}
        # Those that ran before the host's boot, and that the agent is still trying to start.
        self.booting: set[str] = set()
        # Those that may be started again when their process ends, or that are waiting for that.
        self.supervised: set[str] = set()
        # Those whose stop waits for a volume to take their last data.
        self.flushing: set[str] = set()
        # Containers whose update fails if they end, so that no policy restarts them.
        self.on_trial: set[str] = set()
        # VMs that a live migration is sending, and may pause.
        self.leaving: set[str] = set()
        self.exits: dict[str, messages.Exit] = {}
        self._config = config
        self._guard = threading.Lock()
        self.locked = Locks()
        self._reserved_ids: dict[str, int] = {}
        # Servers whose record is newer than its file, for want of room.
        self._unsaved: set[str] = set()

    def load(self) -> None:
        """Find the servers of an earlier agent, and drop what it did not finish."""
        (self._config.run_dir / "servers").mkdir(0o700, exist_ok=True)
        for name, found in (("servers", self.records), ("aside", self.aside)):
            (self._config.state_dir / name).mkdir(0o700, exist_ok=True)
            for folder in (self._config.state_dir / name).iterdir():
                if not _is_server(folder):
                    LOG.warning("Leaving %s alone: it is not a server's folder", folder)
                elif _holds_nothing(folder):
                    shutil.rmtree(folder, ignore_errors=True)
                else:
                    found[folder.name] = _read(folder)
        for server_id in self.records:
            with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):
                noted = self.places(server_id).last_restart.read_bytes()
                self.exits[server_id] = msgspec.json.decode(noted, type=messages.Exit)
            if process := Process.recall(self.places(server_id).process):
                self.watch(server_id, process)

    def states(self) -> dict[str, Power]:
        return {server_id: self._power(server_id, r) for server_id, r in list(self.records.items())}

    def last_exits(self) -> dict[str, messages.Exit]:
        """The servers' last exits. Those that the cloud has yet to act on come first."""
        found = dict(self.exits)
        for server_id, record in list(self.records.items()):
            if record and record.last_exit:
                found.setdefault(server_id, record.last_exit)
        return found

    def note_exit(self, server_id: str, last: messages.Exit, will_restart: bool) -> None:
        """Note an exit. The next agent learns of a restart too, and so can tell the cloud."""
        self.exits[server_id] = last
        if will_restart:
            with contextlib.suppress(OSError):
                self.places(server_id).last_restart.write_bytes(msgspec.json.encode(last))

    def forget_exit(self, server_id: str) -> None:
        self.exits.pop(server_id, None)
        self.places(server_id).last_restart.unlink(missing_ok=True)

    def damaged(self) -> tuple[str, ...]:
        return tuple(server_id for server_id, r in list(self.records.items()) if r is None)

    def record(self, server_id: str) -> ServerRecord:
        if record := self.records.get(server_id):
            return record
        if server_id in self.records:
            raise AgentError(
                "The server's record is damaged, and its disk is kept. Hard reboot it."
            )
        raise AgentError("The server is not on this host.", messages.Cause.SERVER_MISSING)

    def save(self, record: ServerRecord, **changes: object) -> ServerRecord:
        """Change a record. On a full disk the change still holds, and its file follows later."""
        record, server_id = replace(record, **changes), record.spec.id
        try:
            stored.write(self.places(server_id).record, record)
            self._unsaved.discard(server_id)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT) or not self.records.get(server_id):
                raise
            self._unsaved.add(server_id)
        self.records[server_id] = record
        return record

    def save_or_fail(self, record: ServerRecord, **changes: object) -> ServerRecord:
        """Change a record, or fail if it cannot be stored for the next agent."""
        record = replace(record, **changes)
        stored.write(self.places(record.spec.id).record, record)
        self.records[record.spec.id] = record
        return record

    def save_pending(self) -> None:
        for server_id in list(self._unsaved):
            with self.locked(server_id):
                self._unsaved.discard(server_id)
                if record := self.records.get(server_id):
                    self.save(record)

    def restore(self, spec: messages.ServerSpec) -> None:
        """Write a lost record anew. The server's files tell what the cloud does not know."""
        places = self.places(spec.id)
        kinds: tuple[Any, ...] = ("qcow2", "raw", "kernel", "ramdisk", "iso")
        images = (replace(spec.image, format=each) for each in kinds)
        found = {each.format: each for each in images if places.image(each).exists()}
        image = found.get("qcow2") or found.get("raw") or spec.image
        if spec.runtime == "vm" and image.format == "rootfs":
            image = replace(image, format="blank")
        media = {"kernel": found.get("kernel"), "ramdisk": found.get("ramdisk")}
        spec = replace(spec, image=image, cdrom=found.get("iso"), **media)
        with contextlib.suppress(FileNotFoundError):
            places.record.rename(places.record.with_suffix(".damaged"))
        with self.reserving_ids(spec.id) as free_id:
            is_running = bool(self.running(spec.id))
            resting = Power.SUSPENDED if places.memory.exists() else None
            first_id = _owner(places.folder) or free_id
            record = ServerRecord(spec=spec, first_id=first_id, id_count=IDS_PER_SERVER)
            self.save(record, start_on_boot=is_running, resting=resting)

    def places(self, server_id: str) -> Places:
        return Places(self._config, server_id)

    def running(self, server_id: str) -> Process | None:
        process = self.processes.get(server_id)
        return process if process and process.is_running else None

    def watch(self, server_id: str, process: Process) -> None:
        def announce_end() -> None:
            process.wait()
            self.on_end(server_id)
            self.on_change()

        self.processes[server_id] = process
        self.supervised.add(server_id)
        self.on_start(server_id)
        threads.start(announce_end)

    @contextlib.contextmanager
    def reserving_ids(self, server_id: str) -> Iterator[int]:
        """The first of a free range, which is held until the server's record is saved."""
        with self._guard:
            taken = set(self._reserved_ids.values())
            for name, known in (("servers", self.records), ("aside", self.aside)):
                for other, record in list(known.items()):
                    folder = self._config.state_dir / name / other
                    taken.add(record.first_id if record else _owner(folder))
            if len(taken) >= messages.MAX_SERVERS:
                raise AgentError(
                    f"A host takes at most {messages.MAX_SERVERS} servers. Use another host."
                )
            self._reserved_ids[server_id] = self._first_free(taken)
        try:
            yield self._reserved_ids[server_id]
        finally:
            with self._guard:
                del self._reserved_ids[server_id]

    def _first_free(self, taken: set[int]) -> int:
        """The first free range of IDs. An older, shorter range may start within a candidate."""
        starts = sorted(taken - {0})

        def is_free(first: int) -> bool:
            nearest = bisect.bisect_right(starts, first - IDS_PER_SERVER)
            return nearest == len(starts) or starts[nearest] >= first + IDS_PER_SERVER

        return next(filter(is_free, itertools.count(self._config.first_id, IDS_PER_SERVER)))

    def _power(self, server_id: str, record: ServerRecord | None) -> Power:
        has_process = bool(self.running(server_id)) or server_id in self.flushing
        if record is None:
            return Power.RUNNING if has_process else Power.STOPPED
        # Nova would stop for good a server that it finds stopped.
        is_coming = server_id in self.booting or server_id in self.supervised
        return record.power(has_process or (is_coming and record.start_on_boot))


def stored_records(config: Config, folder: str = "servers") -> dict[str, ServerRecord | None]:
    """Read the records without changing anything, for a command that runs beside the agent."""
    folders = sorted(filter(_is_server, config.state_dir.glob(f"{folder}/*")))
    return {each.name: _read(each) for each in folders if not _holds_nothing(each)}


def _is_server(folder: Path) -> bool:
    try:
        msgspec.convert(folder.name, messages.Uuid)
    except msgspec.ValidationError:
        return False
    return folder.is_dir()


def _holds_nothing(folder: Path) -> bool:
    """What is left of a create or a destroy that was cut short."""
    names = {each.name for each in folder.iterdir()}
    return "server.json" not in names and ("unfinished" in names or "disk" not in names)


def _read(folder: Path) -> ServerRecord | None:
    try:
        if record := stored.read(folder / "server.json", ServerRecord):
            return record
        LOG.error("Server %s has no record. Its disk is kept.", folder.name)
    except AgentError as error:
        LOG.error("%s The server's disk is kept.", error)
    return None


def _owner(folder: Path) -> int:
    """A server's first ID owns its config drive. Zero if that is lost too."""
    with contextlib.suppress(OSError, ValueError):
        return max(each.lstat().st_uid for each in folder.glob("config-drive*"))
    return 0
