"""The messages of a container's update. They need the capability LOCAL_DATA."""

import enum
from typing import Annotated

from msgspec import Meta

from nova_nested.protocol.messages import Message, RelativePath, ServerSpec, Text
from nova_nested.protocol.values import Amount, Uuid, Word

# In base64, as Nova has it.
UserData = Annotated[str, Meta(max_length=65535)]


class UpdateServer(Message, frozen=True):
    """Start to give a container this image and these settings. Its ports and disks stay."""

    id: Word
    spec: ServerSpec
    config_drive: dict[RelativePath, bytes]
    # Given back when the update has succeeded, perhaps to another worker.
    user_data: UserData | None
    # Keep all files, and not only the local data. The spec's image is then not used.
    keep_disk: bool
    grace_seconds: Amount


class FollowUpdate(Message, frozen=True):
    """Answered by UpdateProgress. An update that has not begun by now never will."""

    server_id: Uuid
    id: Word


class UpdateState(enum.StrEnum):
    """How far an update is. The host alone decides how it ends."""

    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"


class UpdateProgress(Message, frozen=True):
    """The state of an update."""

    state: UpdateState
    # Empty for a failed update that the host knows nothing of.
    failure: Text = ""
    user_data: UserData | None = None
