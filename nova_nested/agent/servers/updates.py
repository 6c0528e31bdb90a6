"""Giving a container another image or other settings, and its old ones again if those do not work.

An update needs no cloud once it has begun. It holds the server's lock only from a stop to a start.
"""

import contextlib
import logging
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from nova_nested.agent import migrate
from nova_nested.agent.container.trees import Move
from nova_nested.agent.container.updated_disk import UpdatedDisk
from nova_nested.agent.errors import AgentError, UnusableImage
from nova_nested.agent.runtime import console
from nova_nested.agent.servers import lifecycle, update_journal
from nova_nested.agent.servers.update_journal import Journal, Phase
from nova_nested.agent.state.images import ImageCache
from nova_nested.agent.state.registry import Registry
from nova_nested.agent.state.server import Places, ServerRecord
from nova_nested.agent.system import background
from nova_nested.common import files, threads
from nova_nested.protocol import messages
from nova_nested.protocol.updates import UpdateProgress, UpdateServer, UpdateState

LOG = logging.getLogger(__name__)

_RETRY_SECONDS = 5
# Leaves room in a message for what is added to a failure.
_LONGEST_FAILURE = 400

# Waits until a started server is found to work. If it does not, the result says why.
Verdict = Callable[[str], str | None]


class _Gone(Exception):
    """The server has been destroyed or made anew during its update."""


class Updates:
    """Carries out each update in a thread of its own."""

    def __init__(
        self, registry: Registry, servers: lifecycle.Servers, images: ImageCache, verdict: Verdict
    ) -> None:
        self._registry, self._servers = registry, servers
        self._images, self._verdict = images, verdict
        self._guard = threading.Lock()
        # By server: the update that has a thread, and the one that may no longer begin.
        self._active: dict[str, _Update] = {}
        self._barred: dict[str, str] = {}

    def begin(self, request: UpdateServer) -> None:
        server_id, places = request.spec.id, self._registry.places(request.spec.id)
        with self._registry.locked(server_id):
            record, last = self._registry.record(server_id), update_journal.read(places)
            if last and last.id == request.id:
                return
            if server_id in self._active or (last and not last.is_over):
                raise AgentError("An earlier update of the server is not over. Try again later.")
            _check(record, request)
            if record.start_on_boot:
                # Without its devices, neither version could start after the old one's stop.
                self._servers.devices.check(record)
            try:
                self._prepare(record, places, request)
                with self._guard:
                    if self._barred.pop(server_id, None) == request.id:
                        raise AgentError(
                            "The cloud has given the update up before it began. Update again."
                        )
                    journal = Journal(
                        id=request.id,
                        keep_disk=request.keep_disk,
                        grace_seconds=request.grace_seconds,
                        user_data=request.user_data,
                        old=record.spec,
                    )
                    self._start(places, update_journal.write(places, journal), request.spec)
            except BaseException:
                shutil.rmtree(update_journal.folder(places), ignore_errors=True)
                raise

    def follow(self, server_id: str, update_id: str) -> UpdateProgress:
        """Answers at once, since the server's lock may be held for as long as a stop takes."""
        self.resume(server_id)
        with self._guard:
            active = self._active.get(server_id)
            journal = update_journal.read(self._registry.places(server_id))
            if not journal or journal.id != update_id:
                self._barred[server_id] = update_id
                return UpdateProgress(UpdateState.FAILED)
        if active and active.trouble:
            return UpdateProgress(UpdateState.FAILED, active.trouble)
        if active or not journal.is_over:
            return UpdateProgress(UpdateState.RUNNING)
        if journal.phase is Phase.FAILED:
            return UpdateProgress(UpdateState.FAILED, journal.failure)
        return UpdateProgress(UpdateState.SUCCEEDED, user_data=journal.user_data)

    def resume(self, *server_ids: str) -> None:
        """Finish the updates that an earlier agent has left, of these servers or of all."""
        for server_id in server_ids or list(self._registry.records):
            places = self._registry.places(server_id)
            with self._guard:
                journal = update_journal.read(places)
                if not journal or server_id in self._active:
                    continue
                if not journal.is_over or (not server_ids and _has_leftovers(places)):
                    self._start(places, journal, None)

    def _prepare(self, record: ServerRecord, places: Places, request: UpdateServer) -> None:
        shutil.rmtree(folder := update_journal.folder(places), ignore_errors=True)
        folder.mkdir(0o700)
        if not request.keep_disk:
            self._images.hold(request.spec.image, _image(places))
        lifecycle.write_drive(drive := update_journal.new_drive(places), request.config_drive)
        for each in (*drive.rglob("*"), drive):
            os.chown(each, record.first_id, record.first_id)
            files.flush(each)

    def _start(self, places: Places, journal: Journal, new: messages.ServerSpec | None) -> None:
        def run() -> None:
            with background.logged(f"update server {places.server_id}"), contextlib.suppress(_Gone):
                update.run(new)
            self._registry.on_trial.discard(places.server_id)
            with self._guard:
                del self._active[places.server_id]
            self._registry.on_change()

        update = _Update(self._registry, self._servers, self._verdict, places, journal)
        self._active[places.server_id] = update
        threads.start(run, name=journal.id)


class _Update:
    """The steps of one update."""

    def __init__(
        self,
        registry: Registry,
        servers: lifecycle.Servers,
        verdict: Verdict,
        places: Places,
        journal: Journal,
    ) -> None:
        self._registry, self._servers, self._verdict = registry, servers, verdict
        self._places, self._server_id, self._journal = places, places.server_id, journal
        self._disk = UpdatedDisk(places, journal.id)
        # Why the old version, which is all that can run from now on, is not back yet.
        self.trouble = ""

    def run(self, new: messages.ServerSpec | None) -> None:
        """Carry out the update, or with None finish one that was cut short."""
        try:
            if new:
                self._install(new)
            if self._journal.phase is Phase.TRIAL:
                self._judge()
            elif not self._journal.is_over:
                raise AgentError(update_journal.CUT_SHORT)
        except _Gone:
            raise
        except Exception as error:
            self._roll_back(_explained(error), is_resumed=not new)
        if not self._journal.keep_disk:
            with background.logged(f"remove the unused image of server {self._server_id}"):
                self._disk.clean()
        shutil.rmtree(update_journal.folder(self._places), ignore_errors=True)

    def _install(self, new: messages.ServerSpec) -> None:
        with contextlib.ExitStack() as held:
            if migrate.is_outdated(self._registry, self._server_id):
                self._convert()
            if not self._journal.keep_disk:
                held.enter_context(self._disk.held())
                self._disk.stage(_image(self._places))
            with self._locked() as record:
                self._switch(record, new)

    def _convert(self) -> None:
        """Restart a container of the first release, which converts its disk."""
        with self._locked() as record:
            self._servers.shut_down(record, self._journal.grace_seconds)
            self._start_if_due(record := migrate.upgrade_container(self._registry, record))
            drive = update_journal.new_drive(self._places)
            for each in (drive, *drive.rglob("*")):
                os.chown(each, record.first_id, record.first_id)

    def _switch(self, record: ServerRecord, new: messages.ServerSpec) -> None:
        def note(moves: tuple[Move, ...]) -> None:
            self._note(moves=moves)

        self._note(phase=Phase.SWITCHING)
        self._servers.shut_down(record, self._journal.grace_seconds)
        old, new = record.spec, update_journal.with_version(record, new)
        if self._journal.keep_disk:
            new, dropped = (
                replace(new, image=old.image),
                {*old.config.volumes} - {*new.config.volumes},
            )
            if dropped and not old.boots_from_volume:
                self._disk.keep_as_data(dropped)
        else:
            self._disk.exchange(old, new, note)
        update_journal.exchange_drives(self._places)
        record = self._registry.save_or_fail(record, spec=new, last_exit=None)
        self._registry.forget_exit(self._server_id)
        self._note(phase=Phase.TRIAL)
        self._registry.on_trial.add(self._server_id)
        self._start_if_due(record)

    def _judge(self) -> None:
        # After the host's boot, the new version may still wait for its volumes or its network.
        while self._server_id in self._registry.booting:
            time.sleep(0.5)
        with self._locked() as record:
            is_started = record.start_on_boot
            self._registry.on_trial.add(self._server_id)
        if is_started and (failure := self._verdict(self._server_id)):
            raise AgentError(failure)
        with self._locked():
            if is_started and not self._registry.running(self._server_id):
                raise AgentError("The container has ended.")
            self._note(phase=Phase.SUCCEEDED, old=None)
            self._registry.on_trial.discard(self._server_id)
        LOG.info("Updated server %s", self._server_id)

    def _roll_back(self, failure: str, is_resumed: bool) -> None:
        LOG.error("The update of server %s failed: %s", self._server_id, failure)
        if is_resumed and self._journal.phase is not Phase.STAGING:
            self._servers.wait_for_volumes(self._server_id)
        while True:
            try:
                self._put_back(failure)
                break
            except (AgentError, OSError) as error:
                LOG.error("Cannot roll server %s back yet: %s", self._server_id, error)
                if self._journal.phase is not Phase.TRIAL:
                    self.trouble = (
                        f"{failure} The host keeps trying to roll back: {_explained(error)}"
                    )
                    self._registry.on_change()
                time.sleep(_RETRY_SECONDS)
        self.trouble = ""

    def _put_back(self, failure: str) -> None:
        with self._locked() as record:
            self._registry.on_trial.discard(self._server_id)
            if self._journal.phase is Phase.STAGING:
                failure = f"{failure} Nothing was changed."
                self._note(phase=Phase.FAILED, failure=failure, old=None, user_data=None)
            elif not self._journal.is_over:
                self._note(phase=Phase.SWITCHING, failure=self._journal.failure or failure)
                self._servers.shut_down(record, self._journal.grace_seconds)
                record = update_journal.put_back(self._registry, record)
                self._registry.forget_exit(self._server_id)
                console.note(self._places, f"The update is rolled back. {failure}")
                self._start_old(record)

    def _start_old(self, record: ServerRecord) -> None:
        try:
            self._start_if_due(record)
        except (AgentError, OSError) as error:
            self._journal = update_journal.read(self._places) or self._journal
            also = f"The old version does not start either: {_explained(error)}"
            self._note(failure=f"{self._journal.failure} {also}")

    def _start_if_due(self, record: ServerRecord) -> None:
        if record.start_on_boot:
            self._servers.respawn(record)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[ServerRecord]:
        """Hold the server's lock. A start by another thread may have rolled the update back."""
        with self._registry.locked(self._server_id):
            journal = update_journal.read(self._places)
            if not journal or journal.id != self._journal.id:
                raise _Gone
            self._journal = journal
            yield self._registry.record(self._server_id)

    def _note(self, **changes: object) -> None:
        self._journal = update_journal.write(self._places, self._journal, **changes)


def _check(record: ServerRecord, request: UpdateServer) -> None:
    if {record.spec.runtime, request.spec.runtime} != {"container"}:
        raise AgentError("Only a container can be updated. Rebuild a VM instead.")
    if record.rescue or record.resting:
        raise AgentError("The server is rescued or paused. Unrescue, unpause or resume it first.")
    if record.spec.boots_from_volume and not request.keep_disk:
        raise AgentError(
            "The server's root is a volume, so only its settings can be updated. Update without "
            "a new image."
        )


def _explained(error: Exception) -> str:
    if not isinstance(error, AgentError | OSError):
        LOG.error("An update met an unexpected error", exc_info=error)
    start = "The image cannot be used: " if isinstance(error, UnusableImage) else ""
    return f"{start}{error}".encode(errors="replace").decode()[:_LONGEST_FAILURE]


def _image(places: Places) -> Path:
    return update_journal.folder(places) / "image"


def _has_leftovers(places: Places) -> bool:
    return update_journal.folder(places).exists()
