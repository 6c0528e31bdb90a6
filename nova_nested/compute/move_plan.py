"""What to do about a move that a crash or a lost message has halted. No side effects."""

import dataclasses
import enum

TASKS = ("resize_prep", "resize_migrating", "resize_migrated", "resize_finish", "resize_reverting")
# The statuses of a move whose server has not arrived.
LEAVING = ("pre-migrating", "migrating", "post-migrating")


class Remedy(enum.Enum):
    GIVE_UP = "keeping it on its source"
    GO_BACK = "sending it back to its source"
    COME_BACK = "having its source take it back"
    CONFIRM = "confirming it again"
    CONFIRM_ALONE = "confirming it without its lost source"
    TIDY = "removing what is left of it"


@dataclasses.dataclass(frozen=True)
class Standing:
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


def remedy(standing: Standing) -> Remedy | None:
    """None if the move is over, or waits for its user."""
    status, task = standing.status, standing.task
    is_unwell = task is not None or standing.state == "error"
    if task not in (None, *TASKS) or standing.state in ("soft-delete", "deleted"):
        return None
    if task == "resize_prep" or (status in LEAVING and not standing.is_handed_over):
        return Remedy.GIVE_UP
    if not standing.is_handed_over:
        if task or (status == "error" and standing.is_claimed and is_unwell):
            return Remedy.GIVE_UP
        return Remedy.TIDY if standing.is_claimed else None
    if standing.is_source_lost and status in ("finished", "confirming") and not task:
        return Remedy.CONFIRM_ALONE
    if status in ("post-migrating", "error", "reverting") or (status == "finished" and task):
        return Remedy.GO_BACK
    if status == "reverted":
        return Remedy.COME_BACK if is_unwell else Remedy.TIDY
    return {"confirming": Remedy.CONFIRM, "confirmed": Remedy.TIDY}.get(status or "")
