"""The administrator's page."""

from typing import Any

from django.utils.translation import gettext_lazy as _
from horizon import tabs
from openstack_dashboard.api import keystone

from nova_nested.dashboard import api, listing
from nova_nested.dashboard.admin import tables


class _Approvals(listing.Tab):
    name, slug, table_classes = _("Approvals"), "approvals", (tables.Approvals,)

    def rows(self) -> Any:
        with self.table.showing_failure():
            unready = api.client(self.request).hosts(all_projects=True, status="UNAVAILABLE")
            return list(filter(tables.awaits_approval, unready))
        return []


class _Hosts(listing.Tab):
    name, slug, table_classes = _("Hosts"), "hosts", (tables.Hosts,)

    def rows(self) -> Any:
        return self.table.load(lambda client: client.hosts, all_projects=True)


class _Zones(listing.Tab):
    name, slug, table_classes = _("Zones"), "zones", (tables.Zones,)

    def rows(self) -> Any:
        return self.table.load(lambda client: client.zones, all_projects=True)


class _Quotas(listing.Tab):
    name, slug, table_classes = _("Quotas"), "quotas", (tables.Quotas,)

    def rows(self) -> Any:
        def quotas(limit: int, marker: str | None = None) -> Any:
            projects = sorted(keystone.tenant_list(self.request)[0], key=lambda each: each.name)
            ids = [each.id for each in projects]
            for project in projects[ids.index(marker) + 1 if marker in ids else 0 :]:
                quota = api.client(self.request).get_quota(project.id)
                quota.project_name = project.name
                yield quota

        return self.table.load(lambda client: quotas)


class _Tabs(tabs.TabGroup):
    slug = "nested"
    tabs = (_Approvals, _Hosts, _Zones, _Quotas)


class Index(tabs.TabbedTableView):
    """Approvals, hosts, zones and quotas."""

    tab_group_class = _Tabs
    template_name = "nested/tabs.html"
    page_title = _("Nested Zones")
