"""The hostnames that Nova has given to servers, of any hypervisor."""

import contextlib
import datetime
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from oslo_utils import uuidutils

from nova_nested.cloud import rest

# More servers of one project than this are read from its list.
_ONE_BY_ONE = 8


class Server(msgspec.Struct, frozen=True):
    """A server's project and hostname. In a cell that is down it has no hostname."""

    id: str
    tenant_id: str
    hostname: str | None = msgspec.field(name="OS-EXT-SRV-ATTR:hostname", default=None)


class _Page(msgspec.Struct):
    servers: list[Server]
    servers_links: list[dict[str, str]] = []


def of_project(cloud: rest.Cloud, project_id: str, server_ids: set[str]) -> Iterator[Server]:
    """Those of the servers that exist. Check each one's project."""
    if len(server_ids) > _ONE_BY_ONE:
        yield from (e for e in _search(cloud, {"tenant_id": project_id}) if e.id in server_ids)
        return
    # Whoever makes a port can give it any text as its device's ID.
    for server_id in filter(uuidutils.is_uuid_like, server_ids):
        with contextlib.suppress(rest.NotFound):
            yield cloud.nova.get(f"/servers/{server_id}", dict[str, Server])["server"]


def changed(cloud: rest.Cloud, since: datetime.datetime, **query: str) -> Iterator[Server]:
    """The servers that have changed or were deleted since then."""
    return _search(cloud, {"changes-since": f"{since:%Y-%m-%dT%H:%M:%SZ}", **query})


def _search(cloud: rest.Cloud, query: Mapping[str, Any]) -> Iterator[Server]:
    while True:
        page = cloud.nova.get("/servers/detail", _Page, all_tenants=True, **query)
        yield from page.servers
        if not page.servers or not page.servers_links:
            return
        query = {**query, "marker": page.servers[-1].id}
