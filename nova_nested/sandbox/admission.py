"""The last check: whether anything of a server may leave for a host.

Nova skips its filters for forced hosts, and an operator may forget to enable ours.
"""

import dataclasses
from collections.abc import Collection

from nova_nested.common import workloads
from nova_nested.common.devices import DeviceRequest
from nova_nested.common.exceptions import Unusable
from nova_nested.db import records
from nova_nested.protocol.messages import Capability
from nova_nested.sandbox import devices, tickets
from nova_nested.server_settings import container_config

_NEEDED_FOR = {
    "volumes": Capability.LOCAL_DATA,
    "healthcheck": Capability.HEALTH,
    "extra_hosts": Capability.NAMES,
    "ports": Capability.PUBLISHED_PORTS,
}


@dataclasses.dataclass(frozen=True)
class Applicant:
    """A server that Nova wants to bring to a host."""

    server_id: str
    project_id: str
    # From the request spec. Nova overwrites the instance's own with the chosen host's.
    requested_zone: str | None
    workload: workloads.Workload
    is_member: bool = False
    # The zone that the server is in now: None for a new one, and empty on the cloud's own hosts.
    source_zone_id: str | None = None
    # It is on this very host.
    is_staying: bool = False
    # In base64.
    user_data: str | None = None
    devices: DeviceRequest = dataclasses.field(default_factory=DeviceRequest)


def refusal(
    applicant: Applicant, zone: records.Zone, host: records.Host, parents: Collection[str]
) -> str | None:
    """Why the server may not come. `parents` are the servers that the host stands on."""
    if not _belongs(applicant, zone):
        return (
            "The chosen host is delegated, and takes only servers that name its "
            "availability zone and belong to a project that may use it."
        )
    if zone.trusted and not host.is_approved:
        return "The chosen host awaits an administrator's approval."
    if host.phase is not records.Phase.DELEGATED and not applicant.is_staying:
        return "The chosen host is being reclaimed."
    if host.needs_upgrade:
        return tickets.UPGRADE
    if applicant.server_id in parents:
        return "A server cannot run on a host that stands on that same server. Choose another host."
    runs = host.facts.runs if host.facts else frozenset()
    return (
        workloads.mismatch(applicant.workload, runs, "the host")
        or devices.refusal(applicant.devices, applicant.workload.runtime, host)
        or _misfit(applicant, zone, host)
    )


def _misfit(applicant: Applicant, zone: records.Zone, host: records.Host) -> str | None:
    """Why its #container-config would not take effect, if it has one."""
    try:
        if (settings := container_config.of_user_data(applicant.user_data)) is None:
            return None
    except Unusable as mistake:
        return str(mistake)
    if applicant.workload.runtime != "container":
        return f"{container_config.HEADER} is for containers. Set hw_vm_mode=exe on the image."
    for key, capability in _NEEDED_FOR.items():
        if getattr(settings, key) and not host.has(capability):
            return (
                f"The host's agent is too old for the key {key} of {container_config.HEADER}. "
                "Its owner can upgrade it, with `openstack nested host upgrade`."
            )
    if settings.ports and applicant.project_id != zone.project_id and not host.members_may_publish:
        return (
            "Members may not publish ports on the host. Its owner can allow it, with "
            "`openstack nested host set --members-may-publish`."
        )
    return None


def _belongs(applicant: Applicant, zone: records.Zone) -> bool:
    if applicant.source_zone_id is not None:
        # The zone's owner has the server already, so a former member's can be drained.
        return applicant.source_zone_id == zone.id
    is_asked_for = applicant.requested_zone == zone.availability_zone
    # A flavor with `resources:PGPU` may be meant for the cloud's own GPUs.
    is_by_default = zone.trusted and not applicant.requested_zone and not applicant.devices
    may_use = zone.public or applicant.is_member or applicant.project_id == zone.project_id
    return (is_asked_for or is_by_default) and may_use and not zone.orphaned
