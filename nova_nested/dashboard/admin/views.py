"""The administrator's page."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

from django.utils.translation import gettext_lazy as _
from openstack_dashboard.api import keystone

from nova_nested.dashboard import api, pages, paging
from nova_nested.dashboard.admin import tables


class Index(pages.Tabbed):
    """Approvals, hosts, zones and quotas."""

    page_title, slug = _("Nested Zones"), "nested"

    def tabs(self) -> Iterator[pages.Tab]:
        client = self.client
        yield self.table_tab(tables.Approvals, paging.of_all(self._unapproved))
        yield self.table_tab(tables.Hosts, functools.partial(client.hosts, all_projects=True))
        yield self.table_tab(tables.Zones, functools.partial(client.zones, all_projects=True))
        yield self.table_tab(tables.Quotas, paging.of_all(self._projects))

    def _unapproved(self) -> Iterable[Any]:
        unready = self.client.hosts(all_projects=True, status="UNAVAILABLE")
        return filter(tables.awaits_approval, unready)

    def _projects(self) -> Iterable[Any]:
        projects, _more = api.ask("Keystone", lambda: keystone.tenant_list(self.request))
        return sorted(projects, key=lambda each: each.name)
