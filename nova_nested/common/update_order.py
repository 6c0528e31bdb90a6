"""What the middleware tells the worker about an update, by way of Nova's rebuild.

Nova's API stores a rebuild's user data at once, and passes the old data to nobody, so a rollback
could not restore them. The middleware therefore takes the new data out of the request. They travel
as the rebuild's password, which Nova neither stores nor logs, and are stored when they run.
"""

import base64
import dataclasses
import json
from typing import Self

from nova_nested.common import names

# In a rebuild's body. Nova refuses it, so without the middleware no disk is dropped by mistake.
KEEP_DISK = "nested_keep_disk"
# The event of the rebuild's action that says how an update has ended.
EVENT = f"{names.EVENT_PREFIX}update"
AGENT_TOO_OLD = (
    "The host's agent is too old for updates. Its owner can upgrade it, with "
    "`openstack nested host upgrade`."
)
_MARK = "nested-update."


@dataclasses.dataclass(frozen=True)
class Order:
    """What an update asks for, besides the image."""

    password: str = dataclasses.field(repr=False)
    old_hostname: str
    keep_disk: bool = False
    has_user_data: bool = False
    user_data: str | None = dataclasses.field(default=None, repr=False)

    def as_password(self) -> str:
        return _MARK + base64.b64encode(json.dumps(dataclasses.asdict(self)).encode()).decode()

    @classmethod
    def of_password(cls, password: str | None) -> Self | None:
        if not password or not password.startswith(_MARK):
            return None
        try:
            return cls(**json.loads(base64.b64decode(password.removeprefix(_MARK))))
        except (TypeError, ValueError):
            return None
