"""The list of pools, and the page of one."""

import functools
from collections.abc import Iterator
from typing import Any

from django.utils.translation import gettext_lazy as _
from openstack_dashboard.api import glance, neutron, nova

from nova_nested.dashboard import api, pages
from nova_nested.dashboard.hosts import tables as host_tables
from nova_nested.dashboard.pools import tables


class Index(pages.Page):
    """The project's pools."""

    page_title = _("Pools")

    def load(self) -> dict[str, Any]:
        return {"parts": [tables.Pools(self.request).show(self.client.pools)]}


class Detail(pages.Detail):
    """A pool's page."""

    page_title, slug, table_class = _("Pool"), "pool", tables.Pools

    def fetch(self) -> Any:
        return self.client.get_pool(str(self.kwargs["pool_id"]))

    def tabs(self) -> Iterator[pages.Tab]:
        pool = self.subject
        yield self.overview("nested/_pool.html", self._names)
        is_foreign = pool.project_id != self.request.user.project_id
        hosts = functools.partial(self.client.hosts, pool_id=pool.id, all_projects=is_foreign)
        yield self.table_tab(host_tables.HostsOfPool, hosts)

    def _names(self) -> dict[str, Any]:
        pool, request = self.subject, self.request
        return {
            "flavor": api.name_of(request, "Nova", nova.flavor_get, pool.flavor_id),
            "image": api.name_of(request, "Glance", glance.image_get, pool.image_id),
            "network": api.name_of(request, "Neutron", neutron.network_get, pool.network_id),
        }
