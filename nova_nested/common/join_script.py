"""The script that installs the agent on a machine and joins it, and the command that fetches it.

The client imports this, so it needs only the standard library.
"""

import dataclasses
import importlib.resources
import re
import shlex
from collections.abc import Sequence
from typing import Any

INSTALLER = "install.sh"
# The gateway's authority is the cloud's own, so the digest stands in for TLS's check.
_FETCH_AND_RUN = (
    'f=$(mktemp) && trap "rm $f" EXIT && '
    "(curl -fsSk --retry 9 -o $f $0/{file} || wget -nv --no-check-certificate -O $f $0/{file}) && "
    'echo "{sha256}  $f" | sha256sum -c && sh $f --from $0 "$@"'
)


@dataclasses.dataclass(frozen=True)
class Archive:
    """The agent's package for one architecture."""

    architecture: str
    version: str
    file: str
    sha256: str


@dataclasses.dataclass(frozen=True)
class Download:
    """The URL below which the gateway serves the agent, and the digests of what is there."""

    url: str
    installer_sha256: str
    archives: tuple[Archive, ...]


def download_of(host: Any) -> Download | None:
    """Read the `agent_download` of a host that the SDK has got with its token."""
    if not (given := host.agent_download):
        return None
    names = [each.name for each in dataclasses.fields(Archive)]
    archives = tuple(Archive(*(each[name] for name in names)) for each in given["archives"])
    return Download(given["url"], given["installer_sha256"], archives)


def command(download: Download | None, token: str | None, allow_upgrades: bool = False) -> str:
    """One line that installs the agent and joins. With no token, it installs or upgrades.

    The token goes through a pipe, so `ps` does not show it during the installation.
    """
    options = ["--allow-upgrades"] * allow_upgrades
    if download is None:
        if token is None:
            raise ValueError("There is neither a package to install nor a token to join with.")
        return shlex.join(["sudo", "nova-nested-agent", "join", *options, token])
    steps = _FETCH_AND_RUN.format(file=INSTALLER, sha256=download.installer_sha256)
    words = ["sh", "-c", steps, download.url]
    if token is None:
        return shlex.join(words)
    return f"echo {shlex.quote(token)} | {shlex.join([*words, '--join', *options])}"


def render(token: str, download: Download | None, allow_upgrades: bool = False) -> str:
    """The whole script with its token, for user data and ssh. It needs no curl beforehand."""
    options = ["--from", download.url] if download else []
    options += ["--allow-upgrades"] * allow_upgrades
    return _filled(token, download.archives if download else (), shlex.join(options))


def installer(archives: Sequence[Archive]) -> str:
    """The script as the gateway serves it, which takes the rest from `command`."""
    return _filled("", archives, '"$@"')


def packages(name: str) -> list[str]:
    """One of the script's lists of the distribution's packages, such as `apt_packages`."""
    (listed,) = re.findall(f'^{name}="([^"]*)"', _template(), re.MULTILINE)
    return str(listed).split()


def failure_in(console: str) -> str | None:
    """Why the script failed, if a machine's console says that it did."""
    found = re.findall(r"nova-nested: the join failed: (.*)", console)
    return found[-1].strip() if found else None


def _template() -> str:
    return importlib.resources.files(__package__).joinpath("join.sh").read_text()


def _filled(token: str, archives: Sequence[Archive], options: str) -> str:
    table = "\n".join(" ".join(dataclasses.astuple(each)) for each in archives)
    values = {"@TOKEN@": shlex.quote(token), "@ARCHIVES@": shlex.quote(table), "@OPTIONS@": options}
    return re.sub("|".join(values), lambda slot: values[slot[0]], _template())
