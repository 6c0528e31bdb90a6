"""The messages of a container's update. They need the capability LOCAL_DATA."""

import enum
from typing import Annotated

from msgspec import Meta

from nova_nested.protocol.messages import Message, RelativePath, ServerSpec, Text
from nova_nested.protocol.values import Amount, Uuid, Word

# A server's user data in base64, as Nova has it.
UserData = Annotated[str, Meta(max_length=65535)]


class UpdateServer(Message, frozen=True):
    """Start to update a container to this image and these settings. Its ports and disks stay."""

    # The ID of the update, for FollowUpdate.
    id: Word
    spec: ServerSpec
    config_drive: dict[RelativePath, bytes]
    # The agent returns this when the update has succeeded, perhaps to another worker.
    user_data: UserData | None
    # If this is true, all files are kept, and not only the local data. The image is then not used.
    keep_disk: bool
    grace_seconds: Amount


class FollowUpdate(Message, frozen=True):
    """Report on an update. The answer is UpdateProgress.

    If the update has not begun by now, the agent never begins it.
    """

    server_id: Uuid
    id: Word


class UpdateState(enum.StrEnum):
    """The state of an update. The host alone decides how an update ends."""

    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"


class UpdateProgress(Message, frozen=True):
    """The progress of an update."""

    state: UpdateState
    # The reason why the update failed. This is empty if the host does not know the update.
    failure: Text = ""
    user_data: UserData | None = None
