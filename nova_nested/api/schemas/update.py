"""A server's settings, and their updates."""

import datetime
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from nova_nested.api.schemas import server
from nova_nested.api.schemas.common import END, Id, Input

UpdateId = Annotated[
    str, Meta(pattern=rf"^req-[0-9a-f-]{{36}}{END}", description="a request ID, such as req-UUID")
]
_Name = Annotated[str, Meta(pattern=rf"^[^=\x00]+{END}")]
_Variables = Annotated[
    dict[_Name, str | None],
    Meta(description="an object of text values, or null to remove one. No name has an '='"),
]


class NewUpdate(Input, frozen=True, kw_only=True):
    """What to change of a container. All else stays."""

    image_id: Id | None = None
    # A whole #container-config, in place of the present user data.
    config: str | None = None
    # Applied after `config`.
    env: _Variables = {}  # noqa: RUF012


class Update(msgspec.Struct, frozen=True):
    """An update, or any other rebuild. It is `unchanged`, with no ID, if nothing was to be done."""

    # That of the action in Nova.
    id: str | None
    server_id: str
    status: Literal["running", "succeeded", "failed", "unchanged"]
    reason: str | None = None
    started_at: datetime.datetime | None = None


class ServerDetail(server.Server, frozen=True):
    """A server, with what only its own project is shown."""

    image_id: str | None = None
    # Its #container-config, as text and as read. Null if it has none, or the caller may not see it.
    config: str | None = None
    settings: dict[str, Any] | None = None
    last_update: Update | None = None
    # Where its published ports are open, as its host has last said. Null if it has none.
    host_addresses: tuple[str, ...] | None = None
