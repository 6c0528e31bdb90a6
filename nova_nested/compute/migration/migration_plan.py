"""What to do about a move that is stuck after a crash or a lost message. No side effects."""

import dataclasses
import enum

TASKS = ("resize_prep", "resize_migrating", "resize_migrated", "resize_finish", "resize_reverting")
# The statuses of a move whose server has not arrived.
LEAVING = ("pre-migrating", "migrating", "post-migrating")
# Of a live migration: the status from which the VM is its destination's, and all that are open.
SWITCHED = "post-migrating"
LIVE = ("accepted", "queued", "preparing", "running", SWITCHED)


class Remedy(enum.Enum):
    """What gets a stuck move going. The values are for the log."""

    GIVE_UP = "keeping it on its source"
    GO_BACK = "sending it back to its source"
    COME_BACK = "having its source take it back"
    CONFIRM = "confirming it again"
    CONFIRM_ALONE = "confirming it without its lost source"
    TIDY = "removing what is left of it"


@dataclasses.dataclass(frozen=True)
class MigrationState:
    """Of a server and its latest move, in Nova's words."""

    move_id: int | None
    status: str | None
    state: str
    task: str | None
    # Nova notes the new flavor on claiming the destination, and the old one on handing over.
    is_claimed: bool
    is_handed_over: bool
    is_source_lost: bool = False

    @property
    def may_await_others(self) -> bool:
        """Whether the next step may lie with the conductor, the broker or the other host."""
        is_ours = self.task in ("resize_migrating", "resize_finish") or self.is_source_lost
        return not is_ours and (self.status, self.state) != ("error", "error")


def remedy(state: MigrationState) -> Remedy | None:
    """None if the move is over, or waits for its user."""
    status, task = state.status, state.task
    is_unwell = task is not None or state.state == "error"
    if task not in (None, *TASKS) or state.state in ("soft-delete", "deleted"):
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
