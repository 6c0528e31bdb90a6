"""Lists the addresses that a rule admits when it names a security group as its remote.

A worker has to see within a minute that a member is gone. Neutron lists no deletions, and its list
of a large group's ports takes many seconds.
"""

import ipaddress
from collections.abc import Collection
from typing import Any

import sqlalchemy as sa
import webob.exc
from neutron.api import extensions as neutron_extensions
from neutron.api.v2 import resource
from neutron.db import models_v2
from neutron.db.models import allowed_address_pair, securitygroup
from neutron_lib.api import extensions, faults
from neutron_lib.db import api as db
from oslo_config import cfg

ALIAS = COLLECTION = "nested-group-members"


class Nested_members(extensions.ExtensionDescriptor):
    """Neutron finds the class by the name of its file."""

    def get_name(self) -> str:
        return "nova-nested: members of security groups"

    def get_alias(self) -> str:
        return ALIAS

    def get_description(self) -> str:
        return "Lists the addresses in security groups, for administrators."

    def get_updated(self) -> str:
        return "2027-01-01T00:00:00-00:00"

    def get_resources(self) -> list[Any]:
        controller = resource.Resource(_Controller(), faults.FAULT_MAP)
        return [neutron_extensions.ResourceExtension(COLLECTION, controller)]


class _Controller:
    def index(self, request: Any) -> dict[str, Any]:
        if not request.context.is_admin:
            raise webob.exc.HTTPNotFound
        found = _addresses(request.context, request.GET.getall("id"))
        groups = [{"id": key, "addresses": sorted(each)} for key, each in found.items()]
        return {COLLECTION.replace("-", "_"): groups}


@db.CONTEXT_READER
def _addresses(context: Any, group_ids: Collection[str]) -> dict[str, set[str]]:
    member, tables = securitygroup.SecurityGroupPortBinding, [models_v2.IPAllocation]
    if counts_address_pairs(cfg.CONF.ml2.mechanism_drivers):
        tables.append(allowed_address_pair.AllowedAddressPair)
    found: dict[str, set[str]] = {each: set() for each in group_ids}
    for table in tables:
        query = sa.select(member.security_group_id, table.ip_address).where(
            member.port_id == table.port_id, member.security_group_id.in_(group_ids)
        )
        for group_id, address in context.session.execute(query):
            # Open vSwitch's firewall admits a pair for every address only from the pair's MAC.
            if "/" not in address or ipaddress.ip_network(address, strict=False).prefixlen:
                found.setdefault(group_id, set()).add(address)
    return found


def counts_address_pairs(drivers: Collection[str]) -> bool:
    """Whether the cloud's firewall takes a member's allowed address pairs for members too.

    The Open vSwitch agent does. OVN does not, and an unknown driver gets the stricter reading.
    """
    return "openvswitch" in drivers and "ovn" not in drivers
