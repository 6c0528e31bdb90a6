"""Pages that follow the cloud: nested.js asks for each again, and swaps what has changed."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any

from django import http, shortcuts
from django.template import loader
from django.utils import cache, timezone
from django.utils.translation import gettext_lazy as _
from django.views import generic
from horizon.utils import functions

from nova_nested.client import proxy
from nova_nested.dashboard import api, listing, paging

# Holds the ID of the project that the page was opened in.
_REFRESH_HEADER = "X-Nested-Refresh"


class View(generic.View):
    """The base of pages and dialogs."""

    def setup(self, request: Any, *args: Any, **kwargs: Any) -> None:
        super().setup(request, *args, **kwargs)
        # For a script's request, Horizon leaves the time zone of the thread's last user in force.
        timezone.activate(functions.get_timezone(request))

    @property
    def client(self) -> proxy.Proxy:
        return api.client(self.request)

    @functools.cached_property
    def subject(self) -> Any:
        return self.fetch()

    def fetch(self) -> Any:
        """The resource that the view is about, if it is about one."""
        return None


class Page(View):
    """Shows its template, or else why it cannot."""

    page_title = ""
    template_name = "nested/_parts.html"

    @property
    def is_refresh(self) -> bool:
        return _REFRESH_HEADER in self.request.headers

    def load(self) -> dict[str, Any]:
        """What the template shows."""
        raise NotImplementedError

    def get(self, request: Any, **kwargs: Any) -> http.HttpResponse:
        opened_in = request.headers.get(_REFRESH_HEADER)
        shown = {"page_title": self.page_title, "content": self.template_name}
        if opened_in in (None, request.user.project_id):
            try:
                shown |= self.load()
            except api.ERRORS as error:
                shown["failure"] = api.words(error)
            template = "nested/_live.html" if opened_in else "nested/page.html"
            response = shortcuts.render(request, template, shown | {"url": request.get_full_path()})
        else:
            response = http.HttpResponse(status=409)
        if opened_in:
            # Saving the session would extend it, and an open page would defeat the idle timeout.
            request.session.modified = False
        cache.add_never_cache_headers(response)
        return response


@dataclasses.dataclass(frozen=True)
class Tab:
    """A part of a page, which is fetched only when it is opened."""

    slug: str
    name: str
    render: Callable[[], str]


class Tabbed(Page):
    """A page whose tabs are links, so that the address keeps the tab through a reload."""

    template_name = "nested/_tabs.html"
    slug = ""

    def tabs(self) -> Iterable[Tab]:
        raise NotImplementedError

    def table_tab(self, table_class: type[listing.Table], rows: paging.Listing) -> Tab:
        table = table_class(self.request, self.subject)
        return Tab(table.name, str(table), functools.partial(table.show, rows))

    def load(self) -> dict[str, Any]:
        tabs = {f"{self.slug}__{each.slug}": each for each in self.tabs()}
        active = tabs.get(self.request.GET.get("tab", "")) or next(iter(tabs.values()))
        return {"tabs": tabs, "active": active, "pane": active.render()}


class Detail(Tabbed):
    """The page of one resource, with the buttons of its row."""

    table_class: type[listing.Table]

    def load(self) -> dict[str, Any]:
        actions = self.table_class(self.request).render_row_actions(self.subject)
        return {**super().load(), "page_title": self.subject.name, "actions": actions}

    def overview(self, template: str, more: Callable[[], dict[str, Any]]) -> Tab:
        """The first tab, which shows the subject even if the rest cannot be had."""

        def render() -> str:
            try:
                shown = more()
            except api.ERRORS as error:
                shown = {"failure": api.words(error)}
            shown["subject"] = self.subject
            html: str = loader.render_to_string(template, shown, self.request)
            return html

        return Tab("overview", _("Overview"), render)
