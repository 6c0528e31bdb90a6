"""The base of all tables, and the columns that they share."""

from typing import Any

from django.template import loader
from django.urls import reverse
from django.utils.translation import gettext_lazy as _
from horizon import tables
from horizon.utils import functions

from nova_nested.dashboard import api, paging
from nova_nested.dashboard.templatetags import nested


class TextColumn(tables.Column):
    """A column of users' text. Unlike Horizon's WrappingColumn, it breaks only long words."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, classes=("nested-text",), **kwargs)


class ZoneColumn(TextColumn):
    """The zone of a host or a pool."""

    def __init__(self) -> None:
        super().__init__("zone_id", verbose_name=_("Zone"), link=True)

    def get_raw_data(self, datum: Any) -> str:
        return api.zone_name(self.table.request, datum)

    def get_link_url(self, datum: Any) -> str:
        return str(reverse("horizon:project:nested_zones:detail", args=[datum.zone_id]))


def project_column(title: str | None = None) -> tables.Column:
    return TextColumn(nested.project, verbose_name=title or _("Project"))


def status_column() -> tables.Column:
    return tables.Column("status", verbose_name=_("Status"), filters=(nested.status_label,))


def why_column() -> tables.Column:
    return TextColumn(nested.why_not_ready, verbose_name=_("Details"), empty_value="")


def capacity_column(field: str) -> tables.Column:
    def bar(item: Any) -> Any:
        return nested.capacity_bar(item, field)

    return tables.Column(bar, verbose_name=nested.RESOURCES[field], sortable=False)


class Table(tables.DataTable):
    """A table with a filter and pages. While empty, it says what to do next or what has failed."""

    when_empty: str = ""
    # The attributes of a row in which the filter looks.
    searched: tuple[str, ...] = ("name", "status")
    # Our template has its own.
    footer = False

    def __init__(self, request: Any, subject: Any = None) -> None:
        """`subject` is the resource on whose page the table stands."""
        self.subject = subject
        # Horizon makes one object of each action for all threads, and binds it to the newest table.
        shared: dict[str, Any] = self.base_actions
        self.base_actions: dict[str, Any] = {name: type(each)() for name, each in shared.items()}
        super().__init__(request, needs_form_wrapper=False)

    def complete(self, row: Any) -> Any:
        """What to show for a row of the listing, once the filter has let it through."""
        return row

    def show(self, listing: paging.Listing) -> str:
        position, failure = paging.Position.of(self.name, self.request.GET), None
        size = functions.get_page_size(self.request)
        try:
            page = paging.fetch(listing, position, size, self.searched)
            self.data = list(map(self.complete, page.rows))
        except api.ERRORS as error:
            page, self.data, failure = paging.Page(position), [], api.words(error)
        shown = {"table": self, "page": page, "failure": failure}
        shown |= {"hidden_title": self._meta.hidden_title, "limit": paging.MOST_FILTER_LENGTH}
        html: str = loader.render_to_string("nested/_table.html", shown, self.request)
        return html
