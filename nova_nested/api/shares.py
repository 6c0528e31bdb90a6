"""What is left of the caller's share of a zone."""

import dataclasses
from collections.abc import Sequence

from oslo_log import log

from nova_nested.api.call import Call
from nova_nested.cloud import rest, servers
from nova_nested.common import names
from nova_nested.db import hosts, members, records
from nova_nested.protocol.messages import Size

LOG = log.getLogger(__name__)

_NO_LIMIT = 2**63


@dataclasses.dataclass(frozen=True)
class Left:
    """How much more a project may put in a zone."""

    servers: int = _NO_LIMIT
    vcpus: int = _NO_LIMIT
    memory_mb: int = _NO_LIMIT

    def room_for(self, size: Size) -> int:
        return min(self.servers, self.vcpus // size.vcpus, self.memory_mb // size.memory_mb)

    def of(self, free: Size) -> Size:
        """The part of a zone's free capacity that the project can use."""
        if not (self.servers and self.vcpus and self.memory_mb):
            return Size(0, 0, 0)
        return Size(min(free.vcpus, self.vcpus), min(free.memory_mb, self.memory_mb), free.disk_gb)


def left(call: Call, zones: Sequence[records.Zone]) -> dict[str, Left]:
    """What is left of the project's shares, by zone ID. Nova is asked once at most."""
    found, project_id = {zone.id: Left() for zone in zones}, call.caller.project_id or ""
    with call.database.transaction() as connection:
        joined = members.find(
            connection, project_id=project_id, status=records.MemberStatus.ACCEPTED
        )
        limited = {
            each: set(map(names.service_name, hosts.names(connection, [each.zone_id])))
            for each in joined
            if each.zone_id in found and _limits(each) != (None, None, None)
        }
    own = [*servers.on_delegated_hosts(call.cloud, None, project_id=project_id)] if limited else []
    for member, places in limited.items():
        flavors = [e.flavor for e in own if e.tenant_id == project_id and e.host in places]
        used = len(flavors), sum(each.vcpus for each in flavors), sum(each.ram for each in flavors)
        pairs = zip(_limits(member), used, strict=True)
        found[member.zone_id] = Left(
            *(_NO_LIMIT if limit is None else max(limit - taken, 0) for limit, taken in pairs)
        )
    return found


def left_if_known(call: Call, zones: Sequence[records.Zone]) -> dict[str, Left]:
    """What is left of the shares, or nothing while Nova is down, which must not hide zones."""
    try:
        return left(call, zones)
    except rest.CloudError as error:
        LOG.warning("Cannot read what a member uses of its shares: %s", error)
        return {}


def _limits(member: records.Member) -> tuple[int | None, ...]:
    return member.max_servers, member.max_vcpus, member.max_memory_mb
