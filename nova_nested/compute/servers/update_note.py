"""What a server's system metadata holds during an update, so that any worker can end it."""

import dataclasses
import hashlib
from typing import Any, Self

from nova import utils

_PREFIX = "nested_update_"
# For the old image's properties. It is as long as Nova's own, so that every key still fits.
_OLD = "prior_"
_IMAGE = utils.SM_IMAGE_PROP_PREFIX


@dataclasses.dataclass(frozen=True)
class Note:
    """An update that Nova's records do not show the end of."""

    # That of the rebuild's request.
    id: str
    # Of the new user data, which only the host has. It could give back any others.
    digest: str
    old_image: str
    old_hostname: str
    # Empty if the server keeps its whole disk.
    new_image: str

    @classmethod
    def of(cls, server: Any) -> Self | None:
        noted = server.system_metadata
        if f"{_PREFIX}id" not in noted:
            return None
        return cls(*(noted.get(_PREFIX + each.name) or "" for each in dataclasses.fields(cls)))

    def put_on(self, server: Any, old_metadata: dict[str, str]) -> None:
        remove(server)
        own = {_PREFIX + name: value for name, value in dataclasses.asdict(self).items()}
        server.system_metadata = server.system_metadata | own | _renamed(old_metadata, _IMAGE, _OLD)

    def restore(self, server: Any) -> None:
        """Undo what Nova's API has changed for the rebuild."""
        noted = server.system_metadata
        others = {key: value for key, value in noted.items() if not key.startswith(_IMAGE)}
        server.system_metadata = others | _renamed(noted, _OLD, _IMAGE)
        server.image_ref = self.old_image if server.image_ref else server.image_ref
        server.hostname = self.old_hostname
        remove(server)


def remove(server: Any) -> None:
    noted = server.system_metadata.items()
    server.system_metadata = {k: v for k, v in noted if not k.startswith((_PREFIX, _OLD))}


def digest(update_id: str, user_data: str | None) -> str:
    return hashlib.sha256(f"{update_id} {user_data!r}".encode()).hexdigest()


def _renamed(metadata: dict[str, str], old: str, new: str) -> dict[str, str]:
    return {new + k.removeprefix(old): v for k, v in metadata.items() if k.startswith(old)}
