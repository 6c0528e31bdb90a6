"""What becomes of a disk that a host has. No side effects.

It goes only when Nova says that this very server was deleted, or is safe elsewhere. A host can
report any ID, so a server that was never there counts as unknown, whatever Nova says of it.
"""

import dataclasses
import enum

_OPEN = (
    *("accepted", "pre-migrating", "migrating", "post-migrating", "confirming", "reverting"),
    *("queued", "preparing", "running"),
)


class Fate(enum.Enum):
    """What to do with a disk."""

    REMOVE = enum.auto()
    KEEP = enum.auto()
    # An operation is under way, whose end will tell.
    WAIT = enum.auto()
    UNKNOWN = enum.auto()


@dataclasses.dataclass(frozen=True)
class Server:
    """A server, as Nova has it."""

    is_deleted: bool
    is_here: bool
    # It has a task.
    is_busy: bool
    # It has been handed over in a move, which has not been confirmed or reverted.
    is_moving: bool
    # Its host, whichever that is, last said that it had the server.
    has_disk: bool


@dataclasses.dataclass(frozen=True)
class Move:
    """The latest of a server's migrations of any kind that involves this host."""

    status: str
    is_from_here: bool
    # It is an evacuation, and another one from the same source has put the server where it is.
    is_superseded: bool = False


def of_server(server: Server | None, move: Move | None, is_pending_delete: bool) -> Fate:
    """A server's fate. `is_pending_delete` if Nova asked to remove it, which may be outdated."""
    if server is None:
        return Fate.REMOVE if is_pending_delete else Fate.UNKNOWN
    if not (is_pending_delete or server.is_here or move):
        return Fate.UNKNOWN
    if server.is_deleted:
        return Fate.REMOVE
    is_superseded = move and move.is_superseded
    if server.is_busy or (move and move.status in _OPEN and not is_superseded):
        return Fate.WAIT
    if server.is_here:
        return Fate.KEEP
    has_left = move and move.status in (
        ("done", "completed") if move.is_from_here else ("reverted", "error", "failed", "cancelled")
    )
    is_safe = (has_left or is_superseded) and server.has_disk
    return Fate.REMOVE if is_pending_delete or is_safe else Fate.UNKNOWN


def of_old_disk(server: Server | None, move: Move | None, has_current: bool) -> Fate:
    """The fate of a disk set aside in a move. `has_current` if the host has the server as well."""
    if server is None or not (server.is_here or move):
        return Fate.UNKNOWN
    if server.is_deleted or (move and move.status == "confirmed"):
        return Fate.REMOVE
    if move and move.status == "finished":
        return Fate.KEEP
    if server.is_busy or server.is_moving or (move and move.status in _OPEN):
        return Fate.WAIT
    return Fate.REMOVE if server.is_here and has_current else Fate.UNKNOWN
