"""The list of hosts, and the page of one."""

import functools
from collections.abc import Iterator
from typing import Any

from django.utils.translation import gettext_lazy as _

from nova_nested.dashboard import pages
from nova_nested.dashboard import tables as shared
from nova_nested.dashboard.hosts import tables


class Index(pages.Page):
    """The project's hosts."""

    page_title = _("Hosts")

    def load(self) -> dict[str, Any]:
        return {"parts": [tables.Hosts(self.request).show(self.client.hosts)]}


class Detail(pages.Detail):
    """A host's page."""

    page_title, slug, table_class = _("Host"), "host", tables.Hosts

    def fetch(self) -> Any:
        return self.client.get_host(str(self.kwargs["host_id"]))

    def tabs(self) -> Iterator[pages.Tab]:
        host, client = self.subject, self.client
        yield self.overview("nested/_host.html", self._fitting)
        yield self.table_tab(shared.Servers, functools.partial(client.servers, host_id=host.id))
        yield self.table_tab(shared.Events, functools.partial(client.host_events, host))

    def _fitting(self) -> dict[str, Any]:
        host = self.subject
        return {"flavors": list(self.client.host_flavors(host))} if host.used else {}


class Status(pages.Page):
    """The part of the join dialog that follows the host."""

    template_name = "nested/_status.html"

    def load(self) -> dict[str, Any]:
        return {"subject": self.client.get_host(str(self.kwargs["host_id"]))}
