"""What to advise where a reason's usual remedy would not work. No side effects."""

import enum
from collections.abc import Collection

from nova_nested.controller.reasons import Reason
from nova_nested.db.records import Host, ParentState, Phase, Task, Zone

# What is false of a host that is out of use, and is then nothing to mend.
_ABSENCE = {
    Reason.AwaitingJoin,
    Reason.TokenExpired,
    Reason.ParentStopped,
    Reason.ParentGone,
    Reason.AgentTooOld,
    Reason.Disconnected,
    Reason.DisabledByOwner,
}


class Remedy(enum.StrEnum):
    """Advice for one state. As with a reason's own, it has to work in the dashboard too."""

    ZoneDeleting = "The zone is being deleted, and will be gone shortly."
    ZoneOrphaned = "An administrator can delete the zone."

    PoolJoins = (
        "Its pool boots the parent server, which joins by itself. If that fails, the pool shows "
        "why."
    )
    PoolReplaces = "Its pool is taking it out of use, and needs nothing from you."
    JoinFirst = "It connects once a machine has joined."
    ParentFirst = "It connects once the parent server runs."
    QuarantineFirst = "It is refused until an administrator lifts the quarantine."
    ServiceFirst = (
        "The host's compute service in the cloud has failed. If this lasts, tell the operator."
    )
    ParentGone = Reason.ParentGone.remedy
    Kept = "Its pool keeps it only for the old disks on it. Reclaim it once you do not need them."
    Reclaiming = "It is being reclaimed, and is gone once it is empty."
    Draining = "A drain is moving its servers away. To call that off, enable the host."
    Drained = (
        "It is drained, so you can work on the machine or reclaim the host. It takes servers "
        "again only if you enable it."
    )
    Evacuating = "It is being evacuated. Leave the machine off until that is over."
    Evacuated = "It has been evacuated. Reclaim it, or bring the machine back and enable the host."
    OnlyReclaim = "It has no servers left, and its parent server is gone. Reclaim it."

    RaiseRatio = "Raise its allocation ratio."
    Enlarge = "The machine is too small. Enlarge it, and restart its agent."

    # Of a drain, an evacuation or a forced reclaim that is stuck.
    Reconnect = (
        "The drain goes on once the host connects. If it is lost for good, evacuate it, which "
        "rebuilds its servers without their local data."
    )
    DrainInstead = "Drain it instead, which keeps its servers' disks."
    EndMove = "The drain goes on once the server's project has confirmed or reverted the move."
    DrainAgain = "The server's action log says why. Fix the cause, and drain the host again."
    EvacuateAgain = "The server's action log says why. Fix the cause, and evacuate the host again."
    MakeMovable = "It moves once its project has made it ACTIVE or SHUTOFF again."
    MakeRoom = (
        "It moves once another READY host of the zone has room for it, and suits its hints, its "
        "server group and its ports."
    )
    MoveCompanion = "It moves once that server can."
    DrainPinned = (
        "A pinned server is never moved automatically. Drain the host yourself, or have the "
        "server's project unset nested:pinned."
    )
    EvacuatePinned = (
        "A pinned server is never moved automatically. Bring the host back, or evacuate it "
        "yourself, which rebuilds the server without its local data."
    )
    MakeHealthy = (
        "The drain goes on once that server is healthy. To go on without waiting for it, drain the "
        "host again."
    )
    ConfirmAgain = "Evacuate the host, or reclaim it by force again to delete them."


def for_zone(reason: Reason, zone: Zone) -> Remedy | None:
    if reason is Reason.NoHosts and zone.deleting:
        return Remedy.ZoneDeleting
    return Remedy.ZoneOrphaned if reason is Reason.NoHosts and zone.orphaned else None


def for_host(reason: Reason, host: Host, others: Collection[Reason]) -> Remedy | None:
    """The remedy for a host's condition. `others` are the reasons of all its conditions."""
    if reason is Reason.StillInUse and host.emptying and not host.emptying.is_done:
        return Remedy.Reclaiming
    if reason not in _ABSENCE:
        return None
    if remedy := _of_leaving(reason, host):
        return remedy
    if host.parent_is_gone:
        return Remedy.ParentGone
    if reason in (Reason.AwaitingJoin, Reason.TokenExpired):
        return Remedy.PoolJoins if host.pool_id and host.facts is None else None
    return _of_silent(host, others) if reason is Reason.Disconnected else None


def _of_leaving(reason: Reason, host: Host) -> Remedy | None:
    emptying = host.emptying
    if host.phase is not Phase.DELEGATED:
        return Remedy.Reclaiming
    if emptying is None:
        return None
    if host.is_kept:
        return Remedy.Kept
    # A drain needs its host, so the usual remedies hold while one is under way.
    is_needed = emptying.task is Task.DRAIN and not emptying.is_done
    if is_needed and (reason is not Reason.DisabledByOwner or host.parent_is_gone):
        return None
    if host.surplus:
        return Remedy.PoolReplaces
    if not emptying.is_done:
        return Remedy.Draining if is_needed else Remedy.Evacuating
    if host.parent_is_gone:
        return Remedy.OnlyReclaim
    if emptying.task is Task.DRAIN:
        return Remedy.Drained if reason is Reason.DisabledByOwner else None
    return Remedy.Evacuated


def _of_silent(host: Host, others: Collection[Reason]) -> Remedy | None:
    if host.parent and host.parent.state is ParentState.STOPPED:
        return Remedy.ParentFirst
    if not host.key_fingerprint:
        return Remedy.JoinFirst
    if host.quarantine:
        return Remedy.QuarantineFirst
    return Remedy.ServiceFirst if Reason.ServiceFailed in others else None
