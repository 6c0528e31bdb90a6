"""The programs that a build runs."""

import shutil
import subprocess
from collections.abc import Iterable

from nova_nested.common.exceptions import ConfigError

_REMEDIES = {
    "micromamba": "Install it from https://mamba.readthedocs.io.",
    "eu-strip": "Install the package elfutils.",
    "dpkg-deb": "Install the package dpkg, or choose other formats with --format.",
    "rpmbuild": "Install the package rpm (rpm-build with dnf), or choose others with --format.",
}
_TAIL_LINES = 15


def require(programs: Iterable[str]) -> None:
    if absent := [each for each in programs if not shutil.which(each)]:
        raise ConfigError(" ".join(f"The build needs {e}. {_REMEDIES[e]}" for e in absent))


def run(*arguments: object) -> str:
    command = [str(each) for each in arguments]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        tail = "\n".join((done.stdout + done.stderr).splitlines()[-_TAIL_LINES:])
        raise ConfigError(f"The build has stopped, since {command[0]} failed:\n{tail}")
    return done.stdout
