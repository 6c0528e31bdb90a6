"""The container's end of a copy of files: a `guest_copier`, joined to a stream."""

import collections
import contextlib
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

import nova_nested
from nova_nested.agent.errors import AgentError
from nova_nested.agent.runtime import execution
from nova_nested.agent.system import cgroup, commands
from nova_nested.common.process import Process
from nova_nested.protocol.exec_frames import Channel, Kind

# A guest can stop a copier or stall its reads, and so keep it after its user has gone.
MOST_OF_SERVER = 8
_COPIER = (
    *(sys.executable, "-I", "-S", "-X", "utf8", "-c"),
    "import sys; sys.path.append(sys.argv.pop(1)); "
    "from nova_nested.agent.container import guest_copier; guest_copier.main()",
    str(Path(nova_nested.__file__).parents[1]),
)


class Copies:
    """The copies that are under way on a host."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts = collections.Counter[str]()

    def serve(self, connection: socket.socket, server_id: str, guest: Process) -> None:
        with connection, contextlib.suppress(OSError):
            try:
                with self._counted(server_id):
                    # One that was killed may have left half a frame, so the stream is just cut.
                    if _run_copier(connection, server_id, guest):
                        return
            except (AgentError, OSError) as error:
                Channel(connection).send(Kind.FAILURE, f"Nothing was copied. {error}".encode())
            execution.await_hang_up(connection)

    @contextlib.contextmanager
    def _counted(self, server_id: str) -> Iterator[None]:
        one = collections.Counter([server_id])
        with self._lock:
            if self._counts[server_id] >= MOST_OF_SERVER:
                raise AgentError(
                    f"The server has {MOST_OF_SERVER} copies under way. Wait for them, or reboot "
                    "the server if they hang."
                )
            self._counts += one
        try:
            yield
        finally:
            with self._lock:
                self._counts -= one


def _run_copier(connection: socket.socket, server_id: str, guest: Process) -> int:
    if not (groups := cgroup.member_lists(server_id, guest.pid)):
        raise AgentError("The server is not running. Start it first.")
    return subprocess.run(
        [*_COPIER, str(guest.descriptor), *groups],
        stdin=connection.fileno(),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=commands.ENVIRONMENT,
        pass_fds=[guest.descriptor],
        cwd="/",
        start_new_session=True,
    ).returncode
