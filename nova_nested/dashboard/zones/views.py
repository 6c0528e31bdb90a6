"""The list of zones, and the page of one."""

import functools
from collections.abc import Iterator
from typing import Any

from django.utils.translation import gettext_lazy as _

from nova_nested.dashboard import api, pages, paging
from nova_nested.dashboard import tables as shared
from nova_nested.dashboard.hosts import tables as host_tables
from nova_nested.dashboard.zones import tables


class Index(pages.Page):
    """Zones and invitations."""

    page_title = _("Zones")

    def load(self) -> dict[str, Any]:
        pending = functools.partial(self.client.zones, member_status="pending")
        zones = tables.Zones(self.request).show(self.client.zones)
        return {"parts": [zones, tables.Invitations(self.request).show(pending)]}


class Detail(pages.Detail):
    """A zone's page."""

    page_title, slug, table_class = _("Zone"), "zone", tables.Zones

    def fetch(self) -> Any:
        return self.client.get_zone(str(self.kwargs["zone_id"]))

    def tabs(self) -> Iterator[pages.Tab]:
        zone, client = self.subject, self.client
        yield self.overview("nested/_zone.html", self._fitting)
        if self._may("host:show"):
            is_foreign = zone.project_id != self.request.user.project_id
            hosts = functools.partial(client.hosts, zone_id=zone.id, all_projects=is_foreign)
            yield self.table_tab(host_tables.HostsOfZone, hosts)
        yield self.table_tab(shared.Servers, functools.partial(client.servers, zone_id=zone.id))
        yield self.table_tab(tables.Members, paging.of_all(self._members))
        if self._may("event:list"):
            yield self.table_tab(shared.Events, functools.partial(client.zone_events, zone))

    def _may(self, rule: str) -> bool:
        return api.may(self.request, rule, self.subject.project_id)

    def _fitting(self) -> dict[str, Any]:
        zone = self.subject
        return {"flavors": list(self.client.zone_flavors(zone))} if zone.used else {}

    def _members(self) -> Iterator[Any]:
        zone = self.subject
        return (each for each in self.client.members(zone) if each.project_id != zone.project_id)
