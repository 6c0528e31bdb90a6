"""The list of hosts, and the page of one."""

import contextlib
import functools
from typing import Any

from django import http, shortcuts
from django.utils.translation import gettext_lazy as _
from django.views import generic
from horizon import tables, tabs

from nova_nested.dashboard import api, details, listing
from nova_nested.dashboard import tables as shared
from nova_nested.dashboard.hosts import tables as host_tables


class Index(tables.DataTableView):
    """The project's hosts."""

    table_class = host_tables.Hosts
    page_title = _("Hosts")
    all_projects = False

    def get_data(self) -> Any:
        wanted = self.get_filters()
        if "status" in wanted:
            wanted["status"] = wanted["status"].upper()
        return self.get_table().load(lambda c: c.hosts, all_projects=self.all_projects, **wanted)


class _Overview(details.Overview):
    template_name = "nested/_host.html"

    def fitting(self, client: Any, subject: Any) -> Any:
        return client.host_flavors(subject)

    def get_context_data(self, request: Any, **kwargs: Any) -> dict[str, Any]:
        shown = super().get_context_data(request)
        with contextlib.suppress(*api.ERRORS):
            shown["zone"] = api.client(request).get_zone(shown["subject"].zone_id)
        return shown


class _Servers(listing.Tab):
    name, slug = _("Instances"), "servers"
    table_classes = (shared.Servers,)

    def rows(self) -> Any:
        host = self.tab_group.kwargs["subject"]
        return self.table.load(lambda client: client.servers, host_id=host.id)


class _Events(listing.Tab):
    name, slug = _("History"), "events"
    table_classes = (shared.Events,)

    def rows(self) -> Any:
        host = self.tab_group.kwargs["subject"]
        return self.table.load(lambda client: functools.partial(client.host_events, host))


class _Tabs(tabs.DetailTabsGroup):
    slug = "host"
    tabs = (_Overview, _Servers, _Events)


class Detail(details.Page):
    """One host."""

    index, tab_group_class, table_class = (
        "horizon:project:nested_hosts:index",
        _Tabs,
        host_tables.Hosts,
    )

    def fetch(self) -> Any:
        return api.client(self.request).get_host(str(self.kwargs["host_id"]))


class Status(generic.View):
    """The part of a page that follows a host as it joins or drains."""

    def get(self, request: Any, host_id: object) -> http.HttpResponse:
        shown: dict[str, Any] = {"host_id": host_id, "is_brief": "brief" in request.GET}
        try:
            shown["host"] = api.client(request).get_host(str(host_id))
        except api.ERRORS as error:
            shown["failure"] = api.words(error)
        return shortcuts.render(request, "nested/_host_status.html", shown)
