"""Which servers this host has: their records, processes, ID ranges and locks."""

import contextlib
import itertools
import shutil
import threading
import weakref
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from nova_nested.agent import stored
from nova_nested.agent.config import IDS_PER_SERVER, Config
from nova_nested.agent.errors import AgentError
from nova_nested.agent.process import Process
from nova_nested.agent.server import Places, ServerRecord
from nova_nested.protocol import messages
from nova_nested.protocol.messages import Power


class Registry:
    def __init__(self, config: Config) -> None:
        self.on_change: Callable[[], object] = lambda: None
        self.records: dict[str, ServerRecord] = {}
        self.aside: dict[str, ServerRecord] = {}
        self.processes: dict[str, Process] = {}
        self._config = config
        self._guard = threading.Lock()
        self._locks: weakref.WeakValueDictionary[str, threading.Lock] = (
            weakref.WeakValueDictionary()
        )
        self._reserved_ids: dict[str, int] = {}

    def load(self) -> None:
        """Find the servers of an earlier agent, and drop what it did not finish."""
        (self._config.run_dir / "servers").mkdir(0o700, exist_ok=True)
        for name, found in (("servers", self.records), ("aside", self.aside)):
            (self._config.state_dir / name).mkdir(0o700, exist_ok=True)
            for folder in (self._config.state_dir / name).iterdir():
                if record := stored.read(folder / "server.json", ServerRecord):
                    found[folder.name] = record
                else:
                    shutil.rmtree(folder)
        for server_id in self.records:
            if process := Process.recall(self.places(server_id).process):
                self.watch(server_id, process)

    def states(self) -> dict[str, Power]:
        return {server_id: self._power(r) for server_id, r in list(self.records.items())}

    def record(self, server_id: str) -> ServerRecord:
        if record := self.records.get(server_id):
            return record
        raise AgentError(
            "The server is not on this host. Rebuild it or delete it.",
            messages.Cause.SERVER_MISSING,
        )

    def save(self, record: ServerRecord, **changes: object) -> ServerRecord:
        record = replace(record, **changes)
        stored.write(self.places(record.spec.id).record, record)
        self.records[record.spec.id] = record
        return record

    def places(self, server_id: str) -> Places:
        return Places(self._config, server_id)

    def running(self, server_id: str) -> Process | None:
        process = self.processes.get(server_id)
        return process if process and process.is_running else None

    def watch(self, server_id: str, process: Process) -> None:
        def announce_end() -> None:
            process.wait()
            self.on_change()

        self.processes[server_id] = process
        threading.Thread(target=announce_end, daemon=True).start()

    @contextlib.contextmanager
    def reserving_ids(self, server_id: str) -> Iterator[int]:
        """The first of a free range, which is held until the server's record is saved."""
        with self._guard:
            known = [*self.records.values(), *self.aside.values()]
            taken = {*self._reserved_ids.values(), *(each.first_id for each in known)}
            if len(taken) >= messages.MAX_SERVERS:
                raise AgentError(f"A host takes {messages.MAX_SERVERS} servers. Use another.")
            self._reserved_ids[server_id] = self._first_free(taken)
        try:
            yield self._reserved_ids[server_id]
        finally:
            with self._guard:
                del self._reserved_ids[server_id]

    @contextlib.contextmanager
    def locked(self, server_id: str) -> Iterator[None]:
        with self._guard:
            lock = self._locks.setdefault(server_id, threading.Lock())
        with lock:
            yield

    def _first_free(self, taken: set[int]) -> int:
        candidates = itertools.count(self._config.first_id, IDS_PER_SERVER)
        return next(each for each in candidates if each not in taken)

    def _power(self, record: ServerRecord) -> Power:
        if self.running(record.spec.id):
            return record.resting or Power.RUNNING
        return Power.SUSPENDED if record.resting is Power.SUSPENDED else Power.STOPPED
