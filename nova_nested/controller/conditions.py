"""The status and conditions of zones and hosts. No side effects."""

import datetime
from collections.abc import Mapping

from nova_nested.common import aggregate_metadata, names
from nova_nested.controller.reasons import Reason
from nova_nested.controller.state import Observed, Wanted
from nova_nested.db.records import Condition, Host, Leftovers, ParentState, Phase, Status, Zone
from nova_nested.sandbox import claims

StatusAndConditions = tuple[Status, tuple[Condition, ...]]

_SCHEDULABLE = "Schedulable"
_PARENT_REASONS = {
    ParentState.RUNNING: Reason.ParentRunning,
    ParentState.STOPPED: Reason.ParentStopped,
    ParentState.GONE: Reason.ParentGone,
}
# A refused agent tries again well within this.
_CLONE_MEMORY = datetime.timedelta(minutes=2)
_HOST_ERRORS = {
    Reason.ParentGone,
    Reason.ServiceFailed,
    Reason.CloudRefused,
    Reason.Quarantined,
    Reason.Cloned,
    Reason.ServersMissing,
}
_HOST_ON_ITS_WAY = {
    Reason.AwaitingJoin,
    Reason.TokenExpired,
    Reason.Disconnected,
    Reason.Registering,
}


def unfitness(host: Host, wanted: Wanted, observed: Observed) -> Reason | None:
    """Why the host must be closed to new servers, if it must."""
    if host.phase is not Phase.DELEGATED:
        return Reason.StillInUse if observed.consumers.get(host.id) else Reason.Reclaiming
    if host.disabled:
        return Reason.DisabledByOwner
    if host.problem and wanted.is_served(host):
        return Reason.ServiceFailed
    for reason in _prerequisites(host, wanted).values():
        if not reason.holds:
            return reason
    if host.leftovers and host.leftovers.lacks_all:
        return Reason.ServersMissing
    if not host.facts or not host.facts.runtimes:
        return Reason.NoRuntime
    if not all(offer.capacity for offer in claims.offers(host).values()):
        return Reason.NoCapacity
    if wanted.zones[host.zone_id].trusted and not host.is_approved:
        return Reason.AwaitingApproval
    is_chosen = host.networking and not host.networking.is_provisional
    is_known = is_chosen and (host.parent or not host.pool_id)
    return None if is_known else Reason.Registering


def of_host(
    host: Host, wanted: Wanted, observed: Observed, failure: str | None
) -> StatusAndConditions:
    reason = unfitness(host, wanted, observed) or _standing_in_nova(host, wanted, observed)
    if failure and reason in (Reason.Registering, Reason.Reclaiming):
        reason = Reason.CloudRefused
    reasons = {**_prerequisites(host, wanted), _SCHEDULABLE: reason}
    if host.pool_id:
        reasons["Enabled"] = Reason.DisabledByOwner if host.disabled else Reason.Enabled
    if emptying := host.emptying:
        unfinished = Reason.Stuck if emptying.is_stuck else Reason.Emptying
        reasons["Emptied"] = Reason.Emptied if emptying.is_done else unfinished
    left = host.leftovers or Leftovers()
    untidy = {
        Reason.NotRemoved: left.not_removed,
        Reason.UnknownDisks: left.unknown,
        Reason.ServersMissing: left.missing,
    }
    if left.missing and wanted.is_connected(host):
        reasons["HasItsServers"] = Reason.ServersMissing
    if host.is_kept:
        reasons["Tidy"] = Reason.DisksKept
    elif left.unknown or left.not_removed:
        reasons["Tidy"] = Reason.UnknownDisks if left.unknown else Reason.NotRemoved
    if host.phase is not Phase.DELEGATED:
        status = Status.RECLAIMING
    elif reason.holds:
        status = Status.READY
    elif host.disabled:
        status = Status.DRAINING if emptying and not emptying.is_done else Status.DISABLED
    elif reason in _HOST_ERRORS:
        status = Status.ERROR
    elif host.status is Status.PENDING and reason in _HOST_ON_ITS_WAY:
        status = Status.PENDING
    else:
        status = Status.UNAVAILABLE
    messages = {
        Reason.CloudRefused: failure,
        **dict.fromkeys((Reason.Emptying, Reason.Stuck), emptying.progress if emptying else None),
        Reason.Quarantined: f"{Reason.Quarantined.message} {host.quarantine}",
        **{why: f"{why.message} Among them: {', '.join(ids)}." for why, ids in untidy.items()},
    }
    return status, from_reasons(reasons, host.conditions, wanted.now, messages)


def of_zone(
    zone: Zone, host_statuses: list[Status], wanted: Wanted, observed: Observed, failure: str | None
) -> StatusAndConditions:
    aggregate = observed.aggregate_of(zone)
    if zone.orphaned:
        registered = Reason.Orphaned
    elif observed.name_is_taken(zone):
        registered = Reason.NameTaken
    elif failure:
        registered = Reason.CloudRefused
    elif aggregate and aggregate_metadata.ZONE in aggregate.metadata:
        registered = Reason.Registered
    else:
        registered = Reason.Registering
    if Status.READY in host_statuses:
        hosts, status = Reason.HostReady, Status.READY
    elif host_statuses:
        hosts, status = Reason.NoHostReady, Status.UNAVAILABLE
    else:
        hosts, status = Reason.NoHosts, Status.EMPTY
    if zone.deleting:
        status = Status.DELETING
    elif not registered.holds:
        status = Status.PENDING if registered is Reason.Registering else Status.ERROR
    reasons = {"Registered": registered, "HasReadyHost": hosts}
    if aggregate and wanted.unknown_among(aggregate):
        reasons["HostsKnown"] = Reason.UnknownHosts
    return status, from_reasons(
        reasons, zone.conditions, wanted.now, {Reason.CloudRefused: failure}
    )


def failing_since(host: Host, kind: str = _SCHEDULABLE) -> datetime.datetime | None:
    return next(
        (each.since for each in host.conditions if each.type == kind and not each.status), None
    )


def _prerequisites(host: Host, wanted: Wanted) -> dict[str, Reason]:
    reasons = {"ParentRunning": _PARENT_REASONS[host.parent.state]} if host.parent else {}
    if host.key_fingerprint:
        reasons["Joined"] = Reason.Joined
    elif wanted.token_expiries.get(host.id, wanted.now) > wanted.now:
        reasons["Joined"] = Reason.AwaitingJoin
    else:
        reasons["Joined"] = Reason.TokenExpired
    if host.quarantine:
        reasons["InGoodStanding"] = Reason.Quarantined
    elif host.clone_seen_at and wanted.now - host.clone_seen_at < _CLONE_MEMORY:
        reasons["InGoodStanding"] = Reason.Cloned
    else:
        reasons["InGoodStanding"] = Reason.InGoodStanding
    reasons["Connected"] = Reason.Connected if wanted.is_connected(host) else Reason.Disconnected
    if host.facts and host.facts.capabilities:
        reasons["HasDiskRoom"] = (
            Reason.DiskPressure if host.facts.disk_pressure else Reason.HasDiskRoom
        )
    return reasons


def _standing_in_nova(host: Host, wanted: Wanted, observed: Observed) -> Reason:
    zone = wanted.zones[host.zone_id]
    service, aggregate = observed.service_of(host), observed.aggregate_of(zone)
    if observed.name_is_taken(zone):
        return Reason.NameTaken
    if (
        not service
        or not aggregate
        or names.service_name(host.id) not in aggregate.hosts
        or host.id not in observed.aggregated
        or host.id in observed.closed
        or (host.id in observed.trusted) != zone.trusted
    ):
        return Reason.Registering
    if service.is_disabled_for_filters:
        return Reason.FiltersMissing
    if service.is_disabled_as_new:
        return Reason.Registering if wanted.enables_new_services else Reason.DisabledAsNew
    if service.status == "disabled":
        return Reason.Disabled
    return Reason.Schedulable if service.state == "up" else Reason.ServiceDown


def from_reasons(
    reasons: Mapping[str, Reason],
    before: tuple[Condition, ...],
    now: datetime.datetime,
    messages: Mapping[Reason, str | None],
) -> tuple[Condition, ...]:
    since = {(each.type, each.status): each.since for each in before}
    return tuple(
        Condition(
            type=kind,
            status=reason.holds,
            reason=reason.name,
            message=messages.get(reason) or reason.message,
            since=since.get((kind, reason.holds), now),
        )
        for kind, reason in reasons.items()
    )
