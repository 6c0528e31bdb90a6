"""Shapes that the resources share. A description finishes the sentence "It must be ..."."""

from typing import Annotated, Any, ClassVar

import msgspec
from msgspec import Meta

# Python's "$" also matches before a last line break; this means the end in JSON Schema too.
END = r"$(?!\n)"
# Leaves out control characters, and those that reorder or break a line.
PRINTABLE = r"[^\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]"

Id = Annotated[
    str,
    Meta(
        pattern=rf"^[0-9a-f]{{8}}(-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}{END}",
        description="a UUID in lower case",
    ),
]
ProjectId = Annotated[
    str, Meta(pattern=rf"^[0-9A-Za-z_-]{{1,64}}{END}", description="a project's ID, not its name")
]
Filter = Annotated[
    str,
    Meta(pattern=rf"^{PRINTABLE}*{END}", max_length=255, description="up to 255 characters"),
]


class Input(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The base of all that a caller sends."""

    # Before this microversion, a query of this kind is not read.
    SINCE: ClassVar[tuple[int, int]] = (1, 0)

    def given(self) -> dict[str, Any]:
        values = msgspec.structs.asdict(self)
        return {name: value for name, value in values.items() if value is not msgspec.UNSET}


_Limit = Annotated[int, Meta(ge=1, description="1 or more")]


class PageQuery(Input, frozen=True, kw_only=True):
    """Which page of a list to give."""

    limit: _Limit | None = None
    marker: Id | None = None


class LatePageQuery(Input, frozen=True, kw_only=True):
    """Which page to give, of a list that is given whole before 1.7."""

    SINCE: ClassVar[tuple[int, int]] = (1, 7)

    limit: _Limit | None = None
    marker: Filter | None = None


class ListQuery(PageQuery, frozen=True, kw_only=True):
    """Which of a project's resources to list."""

    all_projects: bool = False
    name: Filter | None = None
    status: Filter | None = None


class Link(msgspec.Struct, frozen=True):
    """A link to another page or document."""

    rel: str
    href: str


# Of a list that has pages since 1.7.
LateLinks = list[Link] | msgspec.UnsetType
