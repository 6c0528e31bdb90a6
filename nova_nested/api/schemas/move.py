"""The move of one server."""

import datetime

import msgspec

from nova_nested.api.schemas.common import Id, Input
from nova_nested.db.records import MoveState


class NewMove(Input, frozen=True, kw_only=True):
    """Where to move a server. Without a host, the scheduler chooses one of its zone."""

    host_id: Id | None = None


class Move(msgspec.Struct, frozen=True):
    """The latest move of a server that its zone's owner has asked for."""

    server_id: str
    state: MoveState
    # How far it is, or why it has failed.
    message: str
    source_host_id: str
    # The host that was named. Once the move is done, the one that the server went to.
    host_id: str | None
    created_at: datetime.datetime
