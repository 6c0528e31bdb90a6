"""The first process of a container."""

import os
import shlex
import stat
from pathlib import Path

import msgspec

from nova_nested.agent.errors import AgentError
from nova_nested.protocol import messages

# In the root filesystem, so that a snapshot keeps it.
FILE = ".nova-nested-init.json"
_MOST_BYTES = 256 * 1024


class User(msgspec.Struct, frozen=True, rename="camel"):
    """Whom the first process runs as."""

    uid: int = 0
    gid: int = 0
    additional_gids: tuple[int, ...] = ()


class Launch(msgspec.Struct, frozen=True):
    """A part of `process` in the OCI runtime configuration."""

    args: tuple[str, ...] = ("/sbin/init",)
    env: tuple[str, ...] = ()
    cwd: str = "/"
    user: User = User()


def of(spec: messages.ServerSpec, root: Path) -> Launch:
    """What the image's own configuration says, unless os_command_line names a command."""
    file, launch = root / FILE, Launch()
    try:
        if os.path.lexists(file) and stat.S_ISREG(file.lstat().st_mode):
            with file.open("rb") as content:
                launch = msgspec.json.decode(content.read(_MOST_BYTES), type=Launch)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise AgentError(
            f"its /{FILE} does not parse ({error}). Remove that file.",
            messages.Cause.IMAGE_UNUSABLE,
        ) from None
    try:
        command = shlex.split(spec.command_line) or launch.args or Launch().args
    except ValueError as error:
        raise AgentError(
            f"its os_command_line does not parse ({error}). Correct it.",
            messages.Cause.IMAGE_UNUSABLE,
        ) from None
    return msgspec.structs.replace(launch, args=tuple(command))
