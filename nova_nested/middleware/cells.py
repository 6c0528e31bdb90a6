"""Maps a delegated host to its cell as it joins its zone.

Nova has no API for that, and `discover_hosts` scans whole cells. nova-api holds the database
that mappings live in, so doing it here spares the controller that credential.
"""

import contextlib
from typing import Any

from nova import context as nova_context
from nova import exception, objects
from nova.policies import aggregates as aggregate_policies
from oslo_db import exception as db_errors

from nova_nested.common import names
from nova_nested.middleware.exchange import Exchange


def map_added_host(exchange: Exchange) -> None:
    host = exchange.section("add_host").get("host")
    if (
        isinstance(host, str)
        and names.host_id_of(host)
        and exchange.context.can(aggregate_policies.POLICY_ROOT % "add_host", {}, fatal=False)
    ):
        map_host(nova_context.get_admin_context(), host)


def map_host(admin: Any, host: str) -> bool:
    """Map a host unless it is mapped. False if no cell has its service."""
    with contextlib.suppress(exception.HostMappingNotFound):
        objects.HostMapping.get_by_host(admin, host)
        return True
    found = nova_context.scatter_gather_skip_cell0(admin, objects.ServiceList.get_by_host, host)
    for cell_uuid, services in found.items():
        if not nova_context.is_cell_failure_sentinel(services) and len(services):
            cell = objects.CellMapping.get_by_uuid(admin, cell_uuid)
            with contextlib.suppress(db_errors.DBDuplicateEntry):
                objects.HostMapping(admin, host=host, cell_mapping=cell).create()
            return True
    return False
