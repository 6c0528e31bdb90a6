"""The first process of a container: what its image says, and what its user has changed."""

import contextlib
import re
import shlex
import signal
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Annotated

import msgspec
from msgspec.structs import replace

from nova_nested.agent.container import accounts
from nova_nested.agent.container.guest_files import GuestFiles
from nova_nested.agent.errors import UnusableImage
from nova_nested.agent.runtime.healthcheck import ImageCheck
from nova_nested.protocol import messages

# In the root filesystem, so that a snapshot keeps it.
FILE = ".nova-nested-init.json"
DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_INIT = "/sbin/init"
# As podman tells them.
_INITS = (_INIT, "/usr/sbin/init", "/usr/local/sbin/init")
_MOST_BYTES = 256 * 1024
_REAL_TIME = re.compile(r"SIG(RTMIN|RTMAX)([+-]\d\d?)?")
MOST_VOLUMES = 64

Folder = Annotated[str, msgspec.Meta(max_length=1024, pattern=r"\A[^\x00]*\Z")]


class Launch(msgspec.Struct, frozen=True):
    """The first process. The first four fields are as in the OCI runtime configuration."""

    args: tuple[str, ...] = (_INIT,)
    env: tuple[str, ...] = ()
    cwd: str = "/"
    user: accounts.User = accounts.User()
    # The start of `args`, which stays when the user gives another command.
    entrypoint: tuple[str, ...] = ()
    stop_signal: int | None = None
    check: ImageCheck | None = None
    # Otherwise it is a system. Only an image with a configuration has this file.
    is_application: bool = True
    # The folders of local data that the image declares. None if it was unpacked without them.
    volumes: tuple[Folder, ...] | None = None

    @property
    def variables(self) -> dict[str, str]:
        return {name: value for name, _, value in (each.partition("=") for each in self.env)}

    def with_variables(self, variables: dict[str, str]) -> "Launch":
        return replace(self, env=tuple(f"{n}={v}" for n, v in variables.items()))


def of(spec: messages.ServerSpec, files: GuestFiles) -> Launch:
    launch, config = of_image(files), spec.config
    try:
        if command := tuple(shlex.split(spec.command_line)):
            launch = replace(launch, args=command, entrypoint=())
    except ValueError as error:
        raise UnusableImage(f"its os_command_line does not parse ({error}). Correct it.") from None
    if config.entrypoint is not None or config.command is not None:
        # As under Docker, another entrypoint drops the image's command too.
        start = launch.entrypoint if config.entrypoint is None else config.entrypoint
        launch = replace(launch, args=(*start, *(config.command or ())), is_application=True)
    args = launch.args or (_INIT,)
    is_init = args[0] in _INITS or PurePosixPath(args[0]).name == "systemd"
    launch = replace(
        launch,
        args=args,
        cwd=config.workdir or launch.cwd,
        user=_user(config.user, files) if config.user else launch.user,
        is_application=launch.is_application and not is_init,
    )
    if launch.is_application and spec.needs_system:
        raise UnusableImage(
            "it is an application, and would ignore the settings in the user data. Start the "
            "user data with the line #container-config, and use that format."
        )
    ours = {"PATH": DEFAULT_PATH, "container": "nova-nested", "container_uuid": spec.id}
    if launch.is_application:
        ours |= {"HOSTNAME": spec.hostname, "TERM": "xterm"}
    return launch.with_variables(ours | launch.variables | config.env)


def signal_named(name: str) -> int:
    """The number of a signal, named in any of the forms that STOPSIGNAL takes."""
    full = f"SIG{name.upper().removeprefix('SIG')}"
    with contextlib.suppress(KeyError, ValueError):
        if real_time := _REAL_TIME.fullmatch(full):
            number = getattr(signal, f"SIG{real_time[1]}") + int(real_time[2] or 0)
        else:
            number = int(name) if name.isdecimal() else signal.Signals[full]
        if 0 < number <= signal.SIGRTMAX:
            return int(number)
    raise UnusableImage(
        f"its STOPSIGNAL {name[:20]} is no signal. Build the image with a valid STOPSIGNAL."
    )


def candidates(launch: Launch) -> Iterable[str]:
    """The paths at which its program is looked for."""
    program = launch.args[0]
    folders = [""] if "/" in program else launch.variables["PATH"].split(":")
    return (str(PurePosixPath(launch.cwd, folder, program)) for folder in folders)


def _user(wanted: str, files: GuestFiles) -> accounts.User:
    try:
        return accounts.find(wanted, files.read)
    except accounts.UnknownAccount as error:
        raise UnusableImage(str(error)) from None


def of_image(files: GuestFiles) -> Launch:
    if not files.find(FILE):
        return Launch(is_application=False, volumes=())
    try:
        return msgspec.json.decode(files.read(FILE, _MOST_BYTES), type=Launch)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UnusableImage(f"its /{FILE} does not parse ({error}). Remove that file.") from None
