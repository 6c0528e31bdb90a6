"""Keeps Cluster API from putting control planes into zones that nobody chose for them.

Its OpenStack provider takes each availability zone that Nova lists as a place for a control plane,
and then names that zone in a create. A host's owner could then read a cluster's secrets, although
the cluster's owner never asked for the zone. The User-Agent is enough to go by: a caller that
sends another one gets only the zones that its project may use.
"""

from collections.abc import Iterable

from nova import objects

from nova_nested.common.aggregate_metadata import ZoneMetadata
from nova_nested.middleware.exchange import Exchange

_USER_AGENT = "cluster-api-provider-openstack/"
# A server group is the project's own, lies in Nova's database, and is what control planes want.
_GROUP_PREFIX = "control-planes-"


def unchosen(exchange: Exchange, zones: Iterable[ZoneMetadata]) -> set[str]:
    """The availability zones to leave out of this caller's list. Empty but for Cluster API."""
    if _USER_AGENT not in (exchange.request.user_agent or ""):
        return set()
    context = exchange.context
    groups = objects.InstanceGroupList.get_by_project_id(context, context.project_id)
    names = {each.name for each in groups}
    untrusted = (each.availability_zone for each in zones if not each.trusted)
    return {each for each in untrusted if _GROUP_PREFIX + each not in names}
