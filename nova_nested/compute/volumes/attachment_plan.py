"""What to do when Nova, Cinder and a host disagree about a volume of a server. No side effects.

An attach or a detach that has begun is finished. A mapping goes only when Cinder says that its
attachment is gone and the host says that the server lacks the volume.
"""

import dataclasses
import enum

# Nova's conductor may need several calls between making a mapping and reserving its volume.
_CONDUCTORS_CALLS = 5


class Remedy(enum.Enum):
    """What brings the three back into agreement. The values are for the log."""

    FINISH_ATTACH = "finishing its attach"
    COMPLETE = "telling Cinder that it is attached"
    FINISH_DETACH = "finishing its detach"
    FORGET = "removing its mapping"
    REATTACH = "giving it to the host again"
    TAKE_FROM_HOST = "taking it from the host"
    SHOW = "leaving it to the server's owner"


class Mapping(enum.Enum):
    """How far Nova's record of the attachment has got."""

    ABSENT = enum.auto()
    # It has no attachment yet.
    REQUESTED = enum.auto()
    RESERVED = enum.auto()
    CONNECTED = enum.auto()


@dataclasses.dataclass(frozen=True)
class VolumeState:
    """What Nova, Cinder and the host say of one volume of a server that has no task."""

    mapping: Mapping
    # Cinder's status of the mapping's attachment, "detached" if it says that there is no such
    # attachment, and otherwise None.
    attachment: str | None
    # None if the host's agent cannot say.
    is_on_host: bool | None
    is_detaching: bool = False
    # Cinder has an attachment between the two that the mapping does not name.
    has_other_attachment: bool = False
    is_root: bool = False

    @property
    def awaited_calls(self) -> int:
        """The number of RPC timeouts within which Nova may still take the next step."""
        if self.mapping is Mapping.REQUESTED:
            return _CONDUCTORS_CALLS
        is_unbegun = self.is_detaching and self.is_on_host is not False
        return int(self.attachment == "reserved" or is_unbegun)


def remedy(state: VolumeState) -> Remedy | None:
    """The remedy, or None if Nova, Cinder and the host agree or there is no evidence to act on."""
    if state.mapping is Mapping.ABSENT:
        if state.has_other_attachment:
            return Remedy.SHOW
        return Remedy.TAKE_FROM_HOST if state.is_on_host else None
    if state.mapping is Mapping.REQUESTED:
        return Remedy.SHOW if state.is_on_host or state.is_root else Remedy.FORGET
    if state.attachment == "detached":
        is_let_go = state.is_on_host is False and not state.has_other_attachment
        return Remedy.FORGET if is_let_go and not state.is_root else Remedy.SHOW
    if state.attachment in ("reserved", "attaching"):
        if state.is_on_host or state.is_root:
            return Remedy.COMPLETE
        return Remedy.FINISH_ATTACH
    if state.attachment != "attached" or state.is_root:
        return None
    if state.is_detaching:
        return Remedy.FINISH_DETACH
    is_missing = state.is_on_host is False and state.mapping is Mapping.CONNECTED
    return Remedy.REATTACH if is_missing else None
