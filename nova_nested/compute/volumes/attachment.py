"""A volume's attachment, as the worker knows it."""

import dataclasses
from collections.abc import Mapping
from typing import Any


@dataclasses.dataclass(frozen=True)
class Attachment:
    """A volume that Nova has attached to a server on a host."""

    # Cinder's.
    id: str
    volume_id: str
    server_id: str
    host_id: str
    connection_info: Mapping[str, Any] = dataclasses.field(repr=False, compare=False)

    @property
    def read_only(self) -> bool:
        return bool(self.connection_info["data"].get("access_mode") == "ro")
