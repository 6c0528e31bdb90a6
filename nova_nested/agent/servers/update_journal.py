"""The journal of a server's last update, by which any later process can roll that back."""

import contextlib
import enum
import logging
import shutil
from pathlib import Path

from msgspec.structs import replace

from nova_nested.agent.container.trees import Move
from nova_nested.agent.container.updated_disk import UpdatedDisk
from nova_nested.agent.errors import AgentError
from nova_nested.agent.state import stored
from nova_nested.agent.state.registry import Registry
from nova_nested.agent.state.server import Places, ServerRecord
from nova_nested.common import files
from nova_nested.protocol.messages import ServerSpec

LOG = logging.getLogger(__name__)

CUT_SHORT = "The host's agent or the host itself went down during the update. Update again."


class Phase(enum.StrEnum):
    """How far an update is."""

    # The old version runs on.
    STAGING = "staging"
    # The server is between its versions, and may start only after `put_back`.
    SWITCHING = "switching"
    # The new version runs, and the old one is kept.
    TRIAL = "trial"
    SUCCEEDED = "succeeded"
    FAILED = "failed"


class Journal(stored.Stored, frozen=True, kw_only=True):
    """What is stored of an update."""

    id: str
    phase: Phase = Phase.STAGING
    keep_disk: bool
    grace_seconds: int
    user_data: str | None
    # None once it can no longer return.
    old: ServerSpec | None
    moves: tuple[Move, ...] = ()
    failure: str = ""

    @property
    def is_over(self) -> bool:
        return self.phase in (Phase.SUCCEEDED, Phase.FAILED)


def folder(places: Places) -> Path:
    """It has the image and the config drive that are not in use, until the update is cleaned up."""
    return places.folder / "update"


def new_drive(places: Places) -> Path:
    return folder(places) / "new-drive"


def read(places: Places) -> Journal | None:
    """A journal that cannot be read must not keep its server down."""
    try:
        return stored.read(_file(places), Journal)
    except AgentError as error:
        LOG.error("%s", error)
        return None


def write(places: Places, journal: Journal, **changes: object) -> Journal:
    stored.write(_file(places), journal := replace(journal, **changes))
    return journal


def with_version(record: ServerRecord, version: ServerSpec) -> ServerSpec:
    """That version, with what the server has now of all that an update leaves alone."""
    now = record.spec
    return replace(
        version,
        size=now.size,
        ports=now.ports,
        volumes=now.volumes,
        local_disks=now.local_disks,
        devices=now.devices,
    )


def exchange_drives(places: Places) -> None:
    places.config_drive.rename(_old_drive(places))
    new_drive(places).rename(places.config_drive)
    files.flush(places.folder)


def put_back(registry: Registry, record: ServerRecord) -> ServerRecord:
    """Give a stopped server its old version, if it is between two. The caller holds its lock."""
    places = registry.places(record.spec.id)
    journal = read(places)
    if not journal or journal.phase is not Phase.SWITCHING or not journal.old:
        return record
    if not journal.keep_disk:
        UpdatedDisk(places, journal.id).put_back(journal.moves)
    if _old_drive(places).exists():
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(places.config_drive)
        _old_drive(places).rename(places.config_drive)
    record = registry.save_or_fail(record, spec=with_version(record, journal.old))
    failure = f"{journal.failure or CUT_SHORT} It was rolled back."
    write(places, journal, phase=Phase.FAILED, failure=failure, old=None, user_data=None)
    return record


def _file(places: Places) -> Path:
    return places.folder / "update.json"


def _old_drive(places: Places) -> Path:
    return folder(places) / "old-drive"
