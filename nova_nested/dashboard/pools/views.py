"""The list of pools, and the page of one."""

import functools
from collections.abc import Callable, Iterator
from typing import Any
from urllib import parse

from django.core.cache import cache
from django.utils.translation import gettext_lazy as _
from openstack_dashboard.api import glance, neutron, nova

from nova_nested.dashboard import api, pages
from nova_nested.dashboard.hosts import tables as host_tables
from nova_nested.dashboard.pools import tables

# The page is asked for every few seconds, and is of use without the names.
_NAME_CACHE_SECONDS = 300
_NAME_TIMEOUT = 5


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
        pool = self.subject
        return {
            "flavor": self._name("Nova", nova.flavor_get, pool.flavor_id),
            "image": self._name("Glance", glance.image_get, pool.image_id),
            "network": self._name("Neutron", neutron.network_get, pool.network_id),
        }

    def _name(self, service: str, get: Callable[[Any, str], Any], item_id: str) -> str:
        def fetch() -> str:
            found = api.ask(service, lambda: get(self.request, item_id), _NAME_TIMEOUT)
            return str(found.name or item_id)

        key = f"nested:{self.request.user.project_id}:{service}:{parse.quote(item_id)}"
        try:
            return str(cache.get_or_set(key, fetch, _NAME_CACHE_SECONDS))
        except api.Unavailable as error:
            return f"{item_id} ({error.details})"
