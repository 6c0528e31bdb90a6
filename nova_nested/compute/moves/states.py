"""The state machine of moves, and the remedy for each state in which one can stick.

A move's state is in Nova's records alone: its status, and its server's host, state and task. So any
worker can take it up after a crash. The status says which host has the true copy of the server.
"""

import dataclasses
import enum
from typing import Any


class Kind(enum.Enum):
    """The kinds of move. A resize is a cold move."""

    COLD = "migration"
    LIVE = "live-migration"
    EVACUATION = "evacuation"

    @classmethod
    def of(cls, migration_type: str) -> "Kind":
        return cls.COLD if migration_type == "resize" else cls(migration_type)


# A live migration's VM is the destination's from this status on, and the source's before it.
SWITCHED = "post-migrating"
# For each kind of move, the statuses that may follow each.
TRANSITIONS: dict[Kind, dict[str, tuple[str, ...]]] = {
    Kind.COLD: {
        "pre-migrating": ("migrating", "error"),
        "migrating": ("post-migrating", "error"),
        "post-migrating": ("finished", "reverting", "reverted", "error"),
        "finished": ("confirming", "confirmed", "reverting", "reverted"),
        "confirming": ("confirmed", "reverted"),
        "reverting": ("reverted", "finished"),
        "error": ("reverting",),
    },
    Kind.LIVE: {
        "accepted": ("queued", "failed"),
        "queued": ("preparing", "failed", "cancelled"),
        "preparing": ("running", "failed", "cancelled"),
        "running": (SWITCHED, "failed", "cancelled"),
        SWITCHED: ("completed", "running"),
    },
    Kind.EVACUATION: {
        "accepted": ("pre-migrating", "error"),
        "pre-migrating": ("done", "error"),
        "done": ("completed",),
    },
}
LIVE_OPEN = tuple(TRANSITIONS[Kind.LIVE])
# The statuses of a cold move whose server has not arrived.
LEAVING = ("pre-migrating", "migrating", "post-migrating")
# The statuses in which a move of any kind waits for the cloud, and not for its user.
UNDER_WAY = (*LEAVING, *LIVE_OPEN, "confirming", "reverting")

# The tasks that a server has during a move.
LIVE_TASK = "migrating"
COLD_TASKS = (
    *("resize_prep", "resize_migrating", "resize_migrated", "resize_finish", "resize_reverting"),
)
TASKS = (*COLD_TASKS, LIVE_TASK)

# The conductor may try several hosts for a live migration.
_CONDUCTORS_CALLS = 5


def advance(move: Any, status: str) -> None:
    """Write a move's status to Nova, if it may follow the present one. Any step may be repeated."""
    if status not in (move.status, *TRANSITIONS[Kind.of(move.migration_type)].get(move.status, ())):
        raise RuntimeError(f"Move {move.uuid} cannot go from {move.status} to {status}")
    move.status = status
    move.save()


class Remedy(enum.Enum):
    """What gets a stuck move going. The values are for the log."""

    GIVE_UP = "keeping it on its source"
    GO_BACK = "sending it back to its source"
    COME_BACK = "having its source take it back"
    TAKE_BACK = "taking it back from its lost destination"
    CONFIRM = "confirming it again"
    CONFIRM_ALONE = "confirming it without its lost source"
    TIDY = "removing what is left of it"
    UNDO_LIVE = "keeping the VM on its source"
    FINISH_LIVE = "handing the VM over"
    COMPLETE_LIVE = "freeing its source"
    MARK_EVACUATED = "recording that it is done"
    ADOPT_EVACUATED = "giving the rebuilt server to its destination"
    ABANDON_EVACUATION = "removing what it has made"


@dataclasses.dataclass(frozen=True)
class MoveState:
    """A server and its latest move, in Nova's words, as one of the move's hosts sees them."""

    move_id: int | None
    status: str | None
    state: str
    task: str | None
    # Nova notes the new flavor on claiming the destination, and the old one on handing over.
    is_claimed: bool
    is_handed_over: bool
    is_source_lost: bool = False
    kind: Kind = Kind.COLD
    # Where Nova places the server.
    is_here: bool = True
    is_on_source: bool = False
    # Its destination has it and is being evacuated, which would rebuild it though its disk is here.
    is_stranded: bool = False
    # This host has a disk of the server.
    has_copy: bool = False
    # A live migration has been undone, and only this host has yet to hear of it.
    awaits_host: bool = False

    @property
    def awaited_calls(self) -> int:
        """How many calls may pass while the next step lies with the conductor or the other host."""
        if self.kind is Kind.LIVE:
            if self.awaits_host or self.status in LIVE_OPEN[1:]:
                return 0
            return _CONDUCTORS_CALLS if self.status == "accepted" else 1
        is_ours = self.task in ("resize_migrating", "resize_finish") or self.is_source_lost
        return int(not is_ours and (self.status, self.state) != ("error", "error"))


def remedy(state: MoveState) -> Remedy | None:
    """The remedy for a move that nothing works on. None if it is over, or waits for another."""
    if state.kind is Kind.LIVE:
        return _live_remedy(state)
    if state.kind is Kind.EVACUATION:
        return _evacuation_remedy(state)
    if state.is_here:
        return _cold_remedy(state)
    has_left = state.status in ("post-migrating", "finished", "confirming", "reverting", "reverted")
    return Remedy.TAKE_BACK if state.is_stranded and state.is_handed_over and has_left else None


def _cold_remedy(state: MoveState) -> Remedy | None:
    status, task = state.status, state.task
    is_unwell = task is not None or state.state == "error"
    if task not in (None, *COLD_TASKS) or state.state in ("soft-delete", "deleted"):
        return None
    if task == "resize_prep" or (status in LEAVING and not state.is_handed_over):
        return Remedy.GIVE_UP
    if not state.is_handed_over:
        if task or (status == "error" and state.is_claimed and is_unwell):
            return Remedy.GIVE_UP
        return Remedy.TIDY if state.is_claimed else None
    if state.is_source_lost and status in ("finished", "confirming") and not task:
        return Remedy.CONFIRM_ALONE
    if status in ("post-migrating", "error", "reverting") or (status == "finished" and task):
        return Remedy.GO_BACK
    if status == "reverted":
        return Remedy.COME_BACK if is_unwell else Remedy.TIDY
    return {"confirming": Remedy.CONFIRM, "confirmed": Remedy.TIDY}.get(status or "")


def _live_remedy(state: MoveState) -> Remedy | None:
    is_switched = state.status == SWITCHED
    if not state.is_here:
        return Remedy.COMPLETE_LIVE if is_switched else None
    if state.task != LIVE_TASK:
        return None
    return Remedy.FINISH_LIVE if is_switched else Remedy.UNDO_LIVE


def _evacuation_remedy(state: MoveState) -> Remedy | None:
    if state.status != "pre-migrating":
        return None
    if state.is_here:
        return Remedy.MARK_EVACUATED
    is_rebuilt = state.has_copy and not state.task and state.state in ("active", "stopped")
    return (
        Remedy.ADOPT_EVACUATED if is_rebuilt and state.is_on_source else Remedy.ABANDON_EVACUATION
    )
