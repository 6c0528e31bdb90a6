"""A table's filter and page, which are kept in the address."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

from django import http
from openstack import exceptions as sdk_errors

# Takes `limit` and `marker`, as the client's listings do.
Listing = Callable[..., Iterable[Any]]

# Keeps an address within the limits of web servers. Before those pages comes the first.
_MOST_MARKERS = 50
MOST_FILTER_LENGTH = 255


@dataclasses.dataclass(frozen=True)
class Position:
    """Which rows of a table are wanted."""

    table: str
    query: http.QueryDict
    text: str
    # The API pages only forwards, so the address holds the markers of the earlier pages too.
    markers: tuple[str, ...]

    @classmethod
    def of(cls, table: str, query: http.QueryDict) -> Self:
        text = query.get(f"{table}_filter", "").strip()[:MOST_FILTER_LENGTH]
        return cls(table, query, text, tuple(query.getlist(f"{table}_marker")[-_MOST_MARKERS:]))

    def previous(self) -> Self:
        return dataclasses.replace(self, markers=self.markers[:-1])

    def after(self, marker: str) -> Self:
        return dataclasses.replace(self, markers=(*self.markers, marker)[-_MOST_MARKERS:])

    def url(self) -> str:
        query = self.query.copy()
        query.setlist(f"{self.table}_marker", self.markers)
        return f"?{query.urlencode()}"

    def other_parameters(self) -> list[tuple[str, str]]:
        """The query's parameters that a new filter keeps."""
        own = (f"{self.table}_marker", f"{self.table}_filter")
        return [(k, v) for k, values in self.query.lists() if k not in own for v in values]


@dataclasses.dataclass(frozen=True)
class Page:
    """One page of rows, and where it stands among the others."""

    position: Position
    rows: Sequence[Any] = ()
    has_more: bool = False

    def next(self) -> Position:
        return self.position.after(self.rows[-1].id)


def fetch(listing: Listing, position: Position, size: int, searched: Sequence[str]) -> Page:
    """Fetch a page. The filter's text may stand anywhere in one of the `searched` attributes."""
    text = position.text.casefold()

    def matches(row: Any) -> bool:
        return any(text in (getattr(row, each) or "").casefold() for each in searched)

    query: dict[str, Any] = {} if text else {"limit": size + 1}
    if position.markers:
        query["marker"] = position.markers[-1]
    try:
        found = list(itertools.islice(filter(matches, listing(**query)), size + 1))
    except sdk_errors.BadRequestException:
        if not position.markers:
            raise
        # The row that this page started after has been deleted.
        return fetch(listing, position.previous(), size, searched)
    return Page(position, found[:size], len(found) > size)


def of_all(fetch_all: Callable[[], Iterable[Any]]) -> Listing:
    """Pages a list that its service gives only as a whole."""

    def listing(limit: int | None = None, marker: str | None = None) -> Iterator[Any]:
        rows = list(fetch_all())
        ids = [each.id for each in rows]
        if marker and marker not in ids:
            raise sdk_errors.BadRequestException
        return iter(rows[ids.index(marker) + 1 if marker else 0 :])

    return listing
