"""Zones, hosts and servers as boxes within boxes."""

import collections
import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

from django.urls import reverse
from django.utils.translation import gettext_lazy as _
from horizon.utils import functions

from nova_nested.dashboard import pages, paging
from nova_nested.dashboard.layers import window

_RUNTIMES = {"container": _("Container"), "vm": _("VM"), None: _("Instance")}


@dataclasses.dataclass(frozen=True)
class Box:
    """A zone, a host or a server, and what stands in it."""

    kind: str
    caption: str
    item: Any
    url: str | None
    inner: Sequence["Box"]


class Index(pages.Page):
    """The picture."""

    template_name = "nested/_layers.html"
    page_title = _("Layers")

    def load(self) -> dict[str, Any]:
        position = paging.Position.of("layers", self.request.GET)
        found = window.fetch(self.client, position, functions.get_page_size(self.request))
        drawn = boxes(self.request.user.project_id, found.zones, [*found.page.rows], found.servers)
        return {"boxes": drawn, "page": found.page, "is_whole": found.is_whole}


def boxes(project_id: str, zones: list[Any], hosts: list[Any], servers: list[Any]) -> list[Box]:
    """A host stands in its parent where that is in the picture, and else in its zone alone."""
    zone_of, present = {each.id: each for each in zones}, {each.id for each in servers}
    made_of = {each.parent_id: each for each in hosts if each.parent_id in present}
    tops = _grouped((each for each in hosts if each.parent_id not in present), "zone_id")
    on_host = _grouped(servers, "host_id")
    # A member does not see its servers' hosts, and a failed or shelved server has none.
    loose = _grouped(on_host[None], "zone_id")

    def zone_box(zone: Any, inner: list[Box]) -> Box:
        url = reverse("horizon:project:nested_zones:detail", args=[zone.id])
        return Box("zone", _("Zone"), zone, url, inner)

    def host_box(host: Any) -> Box:
        caption = _("Host") if host.parent_id else _("External host")
        url = reverse("horizon:project:nested_hosts:detail", args=[host.id])
        inner = list(map(server_box, on_host[host.id]))
        return Box("host", _("Bare-metal host") if host.bare_metal else caption, host, url, inner)

    def server_box(server: Any) -> Box:
        is_own, host = server.project_id == project_id, made_of.get(server.id)
        url = reverse("horizon:project:instances:detail", args=[server.id]) if is_own else None
        is_drawn = host and host.zone_id in zone_of
        inner = [zone_box(zone_of[host.zone_id], [host_box(host)])] if host and is_drawn else []
        return Box("server", _RUNTIMES[server.runtime], server, url, inner)

    stacked = {each.zone_id for each in made_of.values()}
    return [
        zone_box(zone, [*map(host_box, tops[zone.id]), *map(server_box, loose[zone.id])])
        for zone in zones
        if tops[zone.id] or zone.id not in stacked
    ]


def _grouped(items: Iterable[Any], key: str) -> dict[str | None, list[Any]]:
    groups: dict[str | None, list[Any]] = collections.defaultdict(list)
    for each in sorted(items, key=lambda each: each.name):
        groups[getattr(each, key)].append(each)
    return groups
