"""What the tables share: bars, statuses, pages, and what to show when the API fails."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from django.utils.translation import gettext_lazy as _
from horizon import exceptions, tables, tabs
from openstack import exceptions as sdk_errors

from nova_nested.dashboard import api
from nova_nested.dashboard.templatetags import nested

# Horizon asks again for the row of anything that has another status.
_SETTLED = (
    *((each, True) for each in ("ready", "empty", "disabled", "unavailable")),
    ("error", False),
)


class NameColumn(tables.Column):
    """Breaks a long name, but unlike Horizon's WrappingColumn not a short one."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, classes=("nested-name",), **kwargs)


def status_column() -> tables.Column:
    return tables.Column(
        "status", verbose_name=_("Status"), status=True, status_choices=_SETTLED, filters=(_label,)
    )


def why_column() -> tables.Column:
    return tables.Column(nested.why_not_ready, verbose_name=_("Details"), empty_value="")


def capacity_column(field: str) -> tables.Column:
    def bar(item: Any) -> Any:
        return nested.capacity_bar(item, field)

    return tables.Column(bar, verbose_name=nested.RESOURCES[field], sortable=False)


def _label(status: str) -> str:
    return status.title()


class Table(tables.DataTable):
    """Says what to do next while it is empty, and why if that is for a failure."""

    when_empty: str = ""
    failure: str | None = None

    def get_empty_message(self) -> str:
        return self.failure or self.when_empty

    def get_pagination_string(self) -> str:
        """So that the next page opens on the same tab."""
        tab = self.kwargs.get("tab_query")
        return "&".join(filter(None, (super().get_pagination_string(), tab)))

    def load(self, listing: Callable[[Any], Callable[..., Iterator[Any]]], **query: Any) -> Any:
        """One page of a listing of the client."""
        marker = self.request.GET.get(self._meta.pagination_param)
        with self.showing_failure():
            client = api.client(self.request)
            found, self.has_more = api.page(self.request, listing(client), marker=marker, **query)
            return found
        return []

    def has_more_data(self) -> bool:
        return bool(getattr(self, "has_more", False))

    @contextlib.contextmanager
    def showing_failure(self) -> Iterator[None]:
        try:
            yield
        except api.ERRORS as error:
            self.failure = api.words(error)


class Row(tables.Row):
    """Follows a resource that is changing, without a reload."""

    ajax = True

    def fetch(self, request: Any, item_id: str) -> Any:
        raise NotImplementedError

    def get_data(self, request: Any, obj_id: str) -> Any:
        try:
            return self.fetch(request, obj_id)
        except sdk_errors.NotFoundException:
            raise exceptions.NotFound from None
        except api.ERRORS:
            raise exceptions.NotAvailable from None


class Tab(tabs.TableTab):
    """A tab of one table, which is fetched only when it is opened."""

    template_name = "horizon/common/_detail_table.html"
    preload = False

    def __init__(self, tab_group: Any, request: Any) -> None:
        super().__init__(tab_group, request)
        # A tab that the user may not see has no table.
        for table in self._tables.values():
            self.table = table
            table.kwargs = {**table.kwargs, "tab_query": self.get_query_string()}
            setattr(self, f"get_{table.name}_data", self.rows)

    def rows(self) -> Any:
        raise NotImplementedError
