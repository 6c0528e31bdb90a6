"""The list of zones, and the page of one."""

import functools
from typing import Any

from django.utils.translation import gettext_lazy as _
from horizon import tables, tabs
from openstack_dashboard import policy

from nova_nested.dashboard import api, details, listing
from nova_nested.dashboard import tables as shared
from nova_nested.dashboard.hosts import tables as host_tables
from nova_nested.dashboard.zones import tables as zone_tables


class Index(tables.MultiTableView):
    """Zones and invitations."""

    table_classes = (zone_tables.Zones, zone_tables.Invitations)
    template_name = "nested/zones.html"
    page_title = _("Zones")

    def get_zones_data(self) -> Any:
        return self.get_tables()["zones"].load(lambda client: client.zones)

    def get_invitations_data(self) -> Any:
        invitations = self.get_tables()["invitations"]
        return invitations.load(lambda client: client.zones, member_status="pending")


class _Overview(details.Overview):
    template_name = "nested/_zone.html"

    def fitting(self, client: Any, subject: Any) -> Any:
        return client.zone_flavors(subject)


class _Tab(listing.Tab):
    # Without it, the tab is for the zone's members too.
    owners_rule: str | None = None

    @property
    def zone(self) -> Any:
        return self.tab_group.kwargs["subject"]

    def allowed(self, request: Any) -> bool:
        rules, owner = api.rules(self.owners_rule or ""), {"project_id": self.zone.project_id}
        return not self.owners_rule or bool(policy.check(rules, request, owner))


class _Hosts(_Tab):
    name, slug, owners_rule = _("Hosts"), "hosts", "host:show"
    table_classes = (host_tables.HostsOfZone,)

    def rows(self) -> Any:
        is_foreign = self.zone.project_id != self.request.user.project_id
        return self.table.load(lambda c: c.hosts, zone_id=self.zone.id, all_projects=is_foreign)


class _Servers(_Tab):
    name, slug = _("Instances"), "servers"
    table_classes = (shared.Servers,)

    def rows(self) -> Any:
        return self.table.load(lambda client: client.servers, zone_id=self.zone.id)


class _Members(_Tab):
    name, slug = _("Members"), "members"
    table_classes = (zone_tables.Members,)

    def rows(self) -> Any:
        with self.table.showing_failure():
            found = api.client(self.request).members(self.zone)
            return [each for each in found if each.project_id != self.zone.project_id]
        return []


class _Events(_Tab):
    name, slug, owners_rule = _("History"), "events", "event:list"
    table_classes = (shared.Events,)

    def rows(self) -> Any:
        return self.table.load(lambda client: functools.partial(client.zone_events, self.zone))


class _Tabs(tabs.DetailTabsGroup):
    slug = "zone"
    tabs = (_Overview, _Hosts, _Servers, _Members, _Events)


class Detail(details.Page):
    """One zone."""

    index, tab_group_class, table_class = (
        "horizon:project:nested_zones:index",
        _Tabs,
        zone_tables.Zones,
    )

    def fetch(self) -> Any:
        return api.client(self.request).get_zone(str(self.kwargs["zone_id"]))
