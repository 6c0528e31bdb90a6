"""Shapes that the resources share. A description finishes the sentence "It must be ..."."""

from typing import Annotated, Any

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

    def given(self) -> dict[str, Any]:
        values = msgspec.structs.asdict(self)
        return {name: value for name, value in values.items() if value is not msgspec.UNSET}


class PageQuery(Input, frozen=True, kw_only=True):
    """Which page of a list to give."""

    limit: Annotated[int, Meta(ge=1, description="1 or more")] | None = None
    marker: Id | None = None


class ListQuery(PageQuery, frozen=True, kw_only=True):
    """Which of a project's resources to list."""

    all_projects: bool = False
    name: Filter | None = None
    status: Filter | None = None


class Link(msgspec.Struct, frozen=True):
    """A link to another page or document."""

    rel: str
    href: str
