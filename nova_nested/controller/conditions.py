"""The status and conditions of zones and hosts. No side effects."""

import datetime
from collections.abc import Collection, Mapping

from nova_nested.common import aggregate_metadata, names
from nova_nested.controller import remedies
from nova_nested.controller.reasons import Reason
from nova_nested.controller.remedies import Remedy
from nova_nested.controller.state import Observed, Wanted
from nova_nested.db.records import (
    Condition,
    Healing,
    Host,
    Leftovers,
    ParentState,
    Phase,
    StallKind,
    Status,
    Zone,
)
from nova_nested.sandbox import claims, devices
from nova_nested.wiring import trunk

StatusAndConditions = tuple[Status, tuple[Condition, ...]]

_SCHEDULABLE = "Schedulable"
_WITHIN_QUOTA = "WithinQuota"
_MOST_NAMED = 5
_UNITS = {"VCPU": "vCPUs", "MEMORY_MB": "MiB of memory", "DISK_GB": "GiB of disk"}
_PARENT_REASONS = {
    ParentState.RUNNING: Reason.ParentRunning,
    ParentState.STOPPED: Reason.ParentStopped,
    ParentState.GONE: Reason.ParentGone,
}
STALLS = {
    StallKind.NETWORK: ("NetworksWork", Reason.NetworkStalled),
    StallKind.VOLUME: ("VolumesWork", Reason.VolumeStalled),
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
    if not all(offer.capacity for offer in claims.own_offers(host).values()):
        return Reason.NoCapacity
    if not all(offer.capacity for offer in claims.offers(host).values()):
        return Reason.QuotaReached
    if wanted.zones[host.zone_id].trusted and not host.is_approved:
        return Reason.AwaitingApproval
    is_chosen = host.networking and not host.networking.is_provisional
    is_known = is_chosen and (host.parent or not host.pool_id)
    if is_known and trunk.is_unusable(host):
        return Reason.NoVlans
    return None if is_known else Reason.Registering


def of_host(
    host: Host, wanted: Wanted, observed: Observed, failure: str | None
) -> StatusAndConditions:
    if host.dormant:
        return _of_dormant(host, wanted, observed)
    reason = unfitness(host, wanted, observed) or _standing_in_nova(host, wanted, observed)
    if failure and reason in (Reason.Registering, Reason.Reclaiming):
        reason = Reason.CloudRefused
    reasons = {**_prerequisites(host, wanted), _SCHEDULABLE: reason}
    if host.pool_id:
        reasons["Enabled"] = Reason.DisabledByOwner if host.disabled else Reason.Enabled
    if claims.quotas_reached(host) and host.phase is Phase.DELEGATED and not host.disabled:
        reasons[_WITHIN_QUOTA] = Reason.QuotaReached
    if emptying := host.emptying:
        unfinished = Reason.Stuck if emptying.is_stuck else Reason.Emptying
        reasons["Emptied"] = Reason.Emptied if emptying.is_done else unfinished
    if host.healing:
        reasons["Healed"] = _of_healing(host.healing)
    left = host.leftovers or Leftovers()
    if left.missing and wanted.is_connected(host):
        reasons["HasItsServers"] = Reason.ServersMissing
    if wanted.is_served(host):
        reasons |= dict(STALLS[each.kind] for each in host.stalls or ())
    if any(each.missing for each in devices.groups(host).values()):
        reasons["HasItsDevices"] = Reason.DevicesMissing
    if host.facts and host.facts.device_refusal:
        reasons["OffersItsDevices"] = Reason.DevicesRefused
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
        each: _message(each, host, wanted, reasons.values())
        for each in reasons.values()
        if not each.holds
    }
    return status, from_reasons(
        reasons, host.conditions, wanted.now, {**messages, Reason.CloudRefused: failure}
    )


def _of_dormant(host: Host, wanted: Wanted, observed: Observed) -> StatusAndConditions:
    """A standby without a parent has no agent to miss, so only its standing in Nova counts."""
    if host.phase is not Phase.DELEGATED:
        status, reason = Status.RECLAIMING, Reason.Reclaiming
    elif host.standby and not host.standby.is_registered:
        status, reason = Status.PENDING, Reason.Registering
    elif not host.is_offered:
        status, reason = Status.DISABLED, Reason.Registering
    else:
        reason = _standing_in_nova(host, wanted, observed)
        unready = Status.PENDING if reason is Reason.Registering else Status.UNAVAILABLE
        status = Status.STANDBY if reason.holds else unready
    return status, from_reasons({_SCHEDULABLE: reason}, host.conditions, wanted.now, {})


def _of_healing(healing: Healing) -> Reason:
    if healing.is_done:
        return Reason.Healed
    if healing.is_paused:
        return Reason.HealingPaused
    return Reason.ServersWait if healing.is_stuck else Reason.Healing


def _message(reason: Reason, host: Host, wanted: Wanted, others: Collection[Reason]) -> str:
    """The reason's sentence, with the host's particulars and a remedy for its state."""
    left, remedy = host.leftovers or Leftovers(), remedies.for_host(reason, host, others)
    named = {
        Reason.NotRemoved: left.not_removed,
        Reason.UnknownDisks: left.unknown,
        Reason.ServersMissing: left.missing,
    }
    if remedy:
        return f"{reason.fact} {remedy}"
    if reason in named:
        return f"{reason.message} Among them: {', '.join(named[reason])}."
    for stall in (each for each in host.stalls or () if STALLS[each.kind][1] is reason):
        return (
            f"{reason.fact} {stall.cause} {reason.remedy} Among them: {', '.join(stall.servers)}."
        )
    match reason:
        case Reason.Emptying | Reason.Stuck if host.emptying:
            return host.emptying.progress
        case Reason.Healing | Reason.ServersWait if host.healing:
            return f"{reason.fact} {host.healing.progress}"
        case Reason.Quarantined:
            return f"{reason.message} {host.quarantine}"
        case Reason.AwaitingJoin:
            expiry = wanted.token_expiries[host.id].astimezone(datetime.UTC)
            return f"{reason.message} The present command works until {expiry:%Y-%m-%d %H:%M} UTC."
        case Reason.QuotaReached:
            each = (f"{most} of {name}" for name, most in claims.quotas_reached(host).items())
            return f"{reason.fact} That leaves this host {' and '.join(each)}. {reason.remedy}"
        case Reason.NoCapacity:
            return _why_no_capacity(host)
        case Reason.DevicesMissing:
            return f"{reason.fact} {_missing_devices(host)} {reason.remedy}"
        case Reason.DevicesRefused if host.facts:
            return f"{reason.fact} {host.facts.device_refusal} {reason.remedy}"
    return reason.message


def _missing_devices(host: Host) -> str:
    lacking = [each for each in devices.groups(host).values() if each.missing]
    named = [device for each in lacking for device in each.missing][:_MOST_NAMED]
    return f"Among them: {', '.join(named)}. Of the first, the host says: {lacking[0].problem}"


def _why_no_capacity(host: Host) -> str:
    name, offer = next(each for each in claims.own_offers(host).items() if not each[1].capacity)
    if offer.largest:
        remedy: str = Remedy.RaiseRatio
    else:
        remedy = Reason.NoCapacity.remedy if offer.total else Remedy.Enlarge
    return (
        f"The host has {offer.total} {_UNITS[name]}, of which a reserve of {offer.reserved} and a "
        f"ratio of {offer.ratio:g} leave nothing to offer. {remedy}"
    )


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
    elif Status.STANDBY in host_statuses:
        hosts, status = Reason.HostOnDemand, Status.READY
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
    messages: dict[Reason, str | None] = {Reason.CloudRefused: failure}
    if remedy := remedies.for_zone(hosts, zone):
        messages[hosts] = f"{hosts.fact} {remedy}"
    # Without the amounts, which are not for all who can see the zone.
    if quotas := " and ".join(claims.zone_quotas_reached(wanted.hosts_of(zone))):
        reasons[_WITHIN_QUOTA] = full = Reason.QuotaReached
        messages[full] = f"{full.fact} The quota is {quotas}. {full.remedy}"
    return status, from_reasons(reasons, zone.conditions, wanted.now, messages)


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
    if host.needs_upgrade:
        reasons["AgentSupported"] = Reason.AgentTooOld
    reasons["Connected"] = Reason.Connected if wanted.is_connected(host) else Reason.Disconnected
    if host.facts:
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
