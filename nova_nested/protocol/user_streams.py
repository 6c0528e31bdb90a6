"""The requests that join a user's stream to a server. Each is answered once the stream is open.

What the user wants goes down the stream, in the frames of `exec_frames`, and never to the cloud.
"""

import enum

from nova_nested.protocol.messages import Message, Ticket, Uuid


class Use(enum.StrEnum):
    """What a user's stream is for. Policy allows each by itself."""

    EXEC = "exec"
    LOGS = "logs"
    FILES = "files"


class ReadLog(Message, frozen=True):
    """Send a server's log on a stream. The agent answers once the stream is open."""

    server_id: Uuid
    ticket: Ticket


class CopyFiles(Message, frozen=True):
    """Copy a file or a folder to or from a running container, on a stream.

    The agent answers once the stream is open.
    """

    server_id: Uuid
    ticket: Ticket
