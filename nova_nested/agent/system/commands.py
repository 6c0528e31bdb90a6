"""Running the host's programs. Arguments are lists, never shell text."""

import contextlib
import fcntl
import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

from nova_nested.agent.errors import AgentError, CommandFailed
from nova_nested.common import syscalls, threads
from nova_nested.common.process import Process

# Services and ssh sessions often lack the sbin folders.
_PATH = f"{os.environ.get('PATH', '/usr/bin:/bin')}:/usr/local/sbin:/usr/sbin:/sbin"
ENVIRONMENT = {"PATH": _PATH, "LC_ALL": "C"}
# For work on a whole disk. The worker waits a little longer than this.
LONG_SECONDS = 840
_OUTPUT_BYTES = 1024 * 1024
_TAIL_BYTES = 2000


def find(program: str) -> str | None:
    return shutil.which(program, path=_PATH)


def unprivileged(owner: int, group: int | None = None) -> list[str]:
    """The start of a command line for a program that parses what a guest can write."""
    return [
        *("unshare", "--net", "--ipc", "setpriv", "--no-new-privs"),
        *(f"--reuid={owner}", f"--regid={owner}"),
        "--clear-groups" if group is None else f"--groups={group}",
    ]


def copy_sparse(source: Path, target: Path) -> None:
    """Copy a file without its holes, and share its bytes where the filesystem can."""
    copy = ("cp", "--preserve=mode,ownership", "--sparse=always", "--reflink=auto")
    run(*copy, source, target, timeout=LONG_SECONDS)


def printed_by(*arguments: object) -> bytes:
    """Run a program, and return all that it printed, however much that is."""
    with os.fdopen(syscalls.memfd_create("printed"), "w+b") as file:
        run(*arguments, into=file)
        file.seek(0)
        return file.read()


def run(
    *arguments: object,
    feed: str = "",
    timeout: float = 120,
    files: Sequence[int] = (),
    into: IO[bytes] | None = None,
) -> str:
    """Return what it printed. It inherits the descriptors `files`, and `into` as its output."""
    program = str(arguments[0])
    with output_file() as output:
        try:
            status = subprocess.run(
                [str(each) for each in arguments],
                input=feed.encode(),
                stdout=into or output,
                stderr=output,
                env=ENVIRONMENT,
                pass_fds=files,
                timeout=timeout,
                start_new_session=True,
            ).returncode
        except FileNotFoundError:
            raise AgentError(f"{program} is missing. Run 'nova-nested-agent check'.") from None
        except subprocess.TimeoutExpired:
            raise AgentError(f"{program} took more than {timeout:g} seconds.") from None
        if status:
            raise CommandFailed(program, last_words(output), status)
        return _written_to(output).decode(errors="replace")


def start(
    command: Sequence[str],
    files: Sequence[int] = (),
    source: IO[bytes] | int = subprocess.DEVNULL,
    output: IO[bytes] | int | None = subprocess.DEVNULL,
    environment: Mapping[str, str] = ENVIRONMENT,
) -> Process:
    """Start a program that may outlive the agent. It inherits the descriptors `files`."""
    child = subprocess.Popen(
        command,
        stdin=source,
        stdout=output,
        stderr=output,
        env=environment,
        pass_fds=files,
        cwd="/",
        start_new_session=True,
    )
    # Opened before the child is reaped, so that its ID cannot be another's by then.
    process = Process(child.pid)
    threads.start(child.wait)
    return process


@contextlib.contextmanager
def output_file() -> Iterator[IO[bytes]]:
    """A file, since a pipe would stay open in whatever a program leaves running.

    It is in memory, and cannot grow, so that an archive full of errors fills nothing.
    """
    descriptor = syscalls.memfd_create("output", syscalls.MFD_ALLOW_SEALING)
    with os.fdopen(descriptor, "w+b") as output:
        output.truncate(_OUTPUT_BYTES)
        fcntl.fcntl(output, syscalls.F_ADD_SEALS, syscalls.F_SEAL_GROW)
        yield output


def last_words(output: IO[bytes]) -> str:
    return _written_to(output)[-_TAIL_BYTES:].decode(errors="replace")


def _written_to(output: IO[bytes]) -> bytes:
    return os.pread(output.fileno(), os.lseek(output.fileno(), 0, os.SEEK_CUR), 0)
