"""Which zones, hosts and servers one page of the picture has."""

import dataclasses
import itertools
from typing import Any

from nova_nested.client import proxy
from nova_nested.dashboard import paging

_MOST_SERVERS = 1000


@dataclasses.dataclass(frozen=True)
class Window:
    """A page of hosts, with their zones and servers."""

    page: paging.Page
    zones: list[Any]
    servers: list[Any]
    # Whether it has all that the project can see.
    is_whole: bool


def fetch(client: proxy.Proxy, position: paging.Position, size: int) -> Window:
    """While the hosts fit one page, it also has zones without hosts, and servers on none."""
    page, zones = paging.fetch(client.hosts, position, size, ("name",)), list(client.zones())
    is_only_page = not (page.has_more or page.position.markers or position.text)
    if is_only_page:
        found = iter(client.servers())
    else:
        zones = [each for each in zones if any(host.zone_id == each.id for host in page.rows)]
        found = itertools.chain.from_iterable(client.servers(host_id=e.id) for e in page.rows)
    servers = list(itertools.islice(found, _MOST_SERVERS))
    return Window(page, zones, servers, is_only_page and next(found, None) is None)
