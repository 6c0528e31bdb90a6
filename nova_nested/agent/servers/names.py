"""Keeping the names in the running containers' /etc/hosts up to date."""

import contextlib
import dataclasses
import hashlib
import logging
import os
import select
import threading
import time
from typing import IO

from nova_nested.agent.config import Config
from nova_nested.agent.container import hosts_editor, started
from nova_nested.agent.network import name_table
from nova_nested.agent.state.registry import Registry
from nova_nested.agent.state.server import ServerRecord
from nova_nested.agent.system import background, helpers
from nova_nested.common import syscalls
from nova_nested.common.process import Process
from nova_nested.protocol.names import SetNames

LOG = logging.getLogger(__name__)

_EDITOR = helpers.Helper(hosts_editor)
_LOOK_SECONDS, _REST_SECONDS = 2, 0.5
# How long one container may hold up the others.
_EDIT_SECONDS = 1
# A system may write its own /etc/hosts at any time, and mostly does so as it boots.
_LONGEST_UNCHECKED = 60


@dataclasses.dataclass
class _Guest:
    """What is known of one run of a container."""

    process: Process
    is_system: bool
    seen_at: float
    # What its lines were last made of, and their digest.
    source: object = None
    digest: bytes = b""
    due_at: float = 0
    # The pipe of an edit that has not ended. No second one is begun.
    editing: IO[bytes] | None = None
    failure: bytes = b""


class Names:
    """Takes the cloud's tables, and has each container's file edited when its lines change."""

    def __init__(self, config: Config, registry: Registry) -> None:
        self._config, self._registry = config, registry
        self._table = self._stored = name_table.read(config)
        self._guests: dict[str, _Guest] = {}
        self._lock, self._wakeup = threading.Lock(), threading.Event()

    def set_table(self, request: SetNames) -> None:
        with self._lock:
            if request.lists != self._table.lists:
                self._table = name_table.Table(lists=request.lists)
                self._wakeup.set()
            if self._table is not self._stored:
                name_table.write(self._config, self._table)
                self._stored = self._table

    def keep_forever(self) -> None:
        while True:
            self._wakeup.clear()
            running = dict(self._registry.processes)
            for server_id in self._guests.keys() - running.keys():
                self._forget(server_id)
            for server_id in running:
                with background.logged(f"update the names of server {server_id}"):
                    self._tend(server_id)
            time.sleep(_REST_SECONDS)
            self._wakeup.wait(_LOOK_SECONDS)

    def _tend(self, server_id: str) -> None:
        record, process = self._registry.records.get(server_id), self._registry.running(server_id)
        if not record or not process or record.spec.runtime != "container":
            return
        guest, places = self._guests.get(server_id), self._registry.places(server_id)
        if not guest or guest.process is not process:
            self._forget(server_id)
            is_system = not ((how := started.read(places)) and how.launch.is_application)
            guest = self._guests[server_id] = _Guest(process, is_system, time.monotonic())
        source = self._table, record.spec
        if (source == guest.source and time.monotonic() < guest.due_at) or _is_editing(guest):
            return
        lines = name_table.extra_lines(record.spec) + hosts_editor.DIVIDER
        lines += source[0].lines_for(record.spec)
        digest = hashlib.sha256(lines).digest()
        if digest != guest.digest or time.monotonic() >= guest.due_at:
            # Its disk must stand still while it is frozen for a copy.
            lock = self._registry.locked(server_id)
            if not lock.acquire(blocking=False):
                return
            try:
                is_frozen = record.resting or places.quiesced.exists()
                if is_frozen or self._registry.running(server_id) is not process:
                    return
                _edit(guest, record, lines)
            finally:
                lock.release()
            pause = min(max(time.monotonic() - guest.seen_at, _LOOK_SECONDS), _LONGEST_UNCHECKED)
            is_checked = guest.failure or (guest.is_system and lines != hosts_editor.DIVIDER)
            guest.due_at = time.monotonic() + pause if is_checked else float("inf")
        guest.source, guest.digest = source, digest

    def _forget(self, server_id: str) -> None:
        if (guest := self._guests.pop(server_id, None)) and guest.editing:
            guest.editing.close()


def _edit(guest: _Guest, record: ServerRecord, lines: bytes) -> None:
    with contextlib.ExitStack() as sent:
        root = os.open(f"/proc/{guest.process.pid}/root", os.O_PATH | os.O_DIRECTORY)
        sent.callback(os.close, root)
        if not guest.process.is_running:
            return
        file = sent.enter_context(os.fdopen(syscalls.memfd_create("names"), "wb", buffering=0))
        file.write(lines)
        heard, told = os.pipe()
        sent.callback(os.close, told)
        guest.editing = os.fdopen(heard, "rb", buffering=0)
        _EDITOR.send([record.first_id], [root, file.fileno(), told])
    before = guest.failure
    if _is_editing(guest, _EDIT_SECONDS):
        # It is repeated later, since its outcome is not known.
        guest.failure = b"it does not answer"
    if guest.failure and guest.failure != before:
        cause = guest.failure.decode(errors="replace")
        LOG.warning("Cannot write /etc/hosts of server %s: %s", record.spec.id, cause)


def _is_editing(guest: _Guest, seconds: float = 0) -> bool:
    """Take the outcome of the guest's last edit, unless that is still under way."""
    if guest.editing:
        poller = select.poll()
        poller.register(guest.editing, select.POLLIN)
        if not poller.poll(seconds * 1000):
            return True
        with guest.editing:
            guest.failure, guest.editing = guest.editing.read(200), None
    return False
