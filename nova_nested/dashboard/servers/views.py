"""The list of servers, and the page of one."""

import functools
from collections.abc import Iterator
from typing import Any

from django.utils.translation import gettext_lazy as _

from nova_nested.dashboard import api, pages, paging
from nova_nested.dashboard.backups import tables as backup_tables
from nova_nested.dashboard.servers import log, summary, tables


class Index(pages.Page):
    """The project's servers on delegated hosts, and all on its own hosts."""

    page_title = _("Instances")

    def load(self) -> dict[str, Any]:
        return {"parts": [tables.Servers(self.request).show(self.client.servers)]}


class Detail(pages.Detail):
    """A server's page."""

    page_title, slug, table_class = _("Instance"), "server", tables.Servers

    def fetch(self) -> Any:
        return self.client.get_server(str(self.kwargs["server_id"]))

    def tabs(self) -> Iterator[pages.Tab]:
        server, request = self.subject, self.request
        yield self.overview("nested/_server.html", self._details)
        if api.may(request, "server:logs", server.project_id):
            render = functools.partial(log.render, request, server, self.is_refresh)
            yield pages.Tab("log", _("Log"), render)
        is_own = server.project_id == request.user.project_id
        if is_own and api.may(request, "backup:list", server.project_id):
            backups = backup_tables.newest_first(self.client, server_id=server.id)
            yield self.table_tab(backup_tables.BackupsOfServer, backups)
            yield self.table_tab(backup_tables.SchedulesOfServer, paging.of_all(self._schedules))

    def _details(self) -> dict[str, Any]:
        with_values = self.request.GET.get("values") == "shown"
        return summary.details(self.request, self.subject) | {"with_values": with_values}

    def _schedules(self) -> Iterator[Any]:
        server, every = self.subject, self.client.backup_schedules()
        return (e for e in every if e.server_id == server.id or e.zone_id == server.zone_id)


class Summary(pages.Page):
    """The part of Horizon's page of an instance that follows the server."""

    template_name = summary.TEMPLATE

    def load(self) -> dict[str, Any]:
        return summary.load(self.request, str(self.kwargs["server_id"]))
