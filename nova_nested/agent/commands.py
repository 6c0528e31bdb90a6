"""Running the host's programs. Arguments are lists, never shell text."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping

from nova_nested.agent.errors import AgentError

# Services and ssh sessions often lack the sbin folders.
_PATH = f"{os.environ.get('PATH', '/usr/bin:/bin')}:/usr/local/sbin:/usr/sbin:/sbin"
ENVIRONMENT = {"PATH": _PATH, "LC_ALL": "C"}
_TAIL_BYTES = 2000


class CommandFailed(AgentError):
    def __init__(self, program: str, output: str) -> None:
        self.output = output
        last_line = output.strip().rpartition("\n")[2]
        super().__init__(f"{program} failed: {last_line}")


def find(program: str) -> str | None:
    return shutil.which(program, path=_PATH)


def missing(packages: Mapping[str, str]) -> list[str]:
    """A problem for each absent program, given the Debian package of each."""
    return [
        f"{program} is missing. Install the package {package}."
        for program, package in packages.items()
        if not find(program)
    ]


def run(*arguments: object, feed: str = "", timeout: float = 120) -> None:
    program = str(arguments[0])
    # A file, since a pipe would stay open in whatever the program leaves running.
    with tempfile.TemporaryFile() as output:
        try:
            status = subprocess.run(
                [str(each) for each in arguments],
                input=feed.encode(),
                stdout=output,
                stderr=output,
                env=ENVIRONMENT,
                timeout=timeout,
                start_new_session=True,
            ).returncode
        except FileNotFoundError:
            raise AgentError(f"{program} is missing. Run 'nova-nested-agent check'.") from None
        except subprocess.TimeoutExpired:
            raise AgentError(f"{program} took more than {timeout:g} seconds.") from None
        if status:
            output.seek(max(0, output.tell() - _TAIL_BYTES))
            raise CommandFailed(program, output.read().decode(errors="replace"))
