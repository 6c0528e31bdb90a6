"""Another process in a running container, by way of the OCI runtime."""

import contextlib
import functools
import json
import os
import re
import socket
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from msgspec.structs import replace

from nova_nested.agent.container import accounts, exits, guest_files, oci
from nova_nested.agent.container.started import Started
from nova_nested.agent.errors import AgentError, CommandFailed
from nova_nested.agent.runtime import execution
from nova_nested.agent.state.server import Places
from nova_nested.common.process import Process
from nova_nested.protocol.exec_frames import Kind

_START_SECONDS = 30
# In runc's and crun's words, with what a shell would say and return.
_REFUSALS = (
    (re.compile("not found|no such file", re.IGNORECASE), "not found", 127),
    (
        re.compile("permission denied|is a directory|not permitted", re.IGNORECASE),
        "cannot be run",
        126,
    ),
)


@contextlib.contextmanager
def console_socket(path: Path) -> Iterator[socket.socket]:
    """Where the runtime hands over the master of a terminal that it has made."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        listener.listen()
        listener.settimeout(10)
        yield listener


def receive_terminal(listener: socket.socket) -> int:
    with listener.accept()[0] as connection:
        return socket.recv_fds(connection, 4096, 1, socket.MSG_CMSG_CLOEXEC)[1][0]


def start(
    runtime: Sequence[str], places: Places, started: Started, command: execution.Command
) -> execution.Running:
    description = _description(places, started, command)
    with contextlib.ExitStack() as unless_started, contextlib.ExitStack() as meanwhile:

        def pipe(is_input: bool = False) -> tuple[IO[bytes], IO[bytes]]:
            """Our end, and the other."""
            read, write = os.pipe()
            # The command may open it again, as /dev/stdout.
            os.fchown(read, started.first_id, started.first_id)
            ends = [os.fdopen(read, "rb", 0), os.fdopen(write, "wb", 0)]
            ours = unless_started.enter_context(ends.pop(is_input))
            return ours, meanwhile.enter_context(ends.pop())

        # Not in the server's run folder, which a stop has to be able to remove meanwhile.
        (scratch := places.config.run_dir / "execs").mkdir(0o700, exist_ok=True)
        folder = Path(meanwhile.enter_context(tempfile.TemporaryDirectory(dir=scratch)))
        (folder / "process").write_text(json.dumps(description))
        stdin, stdout, stderr, result = pipe(is_input=True), pipe(), pipe(), pipe()
        options = ["--detach", f"--process={folder}/process", f"--pid-file={folder}/pid"]
        if command.window:
            listener = meanwhile.enter_context(console_socket(folder / "tty"))
            options += ["--tty", f"--console-socket={folder}/tty"]
        whole = [*runtime, "exec", *options, places.server_id]
        standard = (stdin[1], stdout[1], stderr[1])
        if exits.run(whole, standard, result[1], folder / "pid", seconds=_START_SECONDS):
            os.set_blocking(stderr[0].fileno(), False)
            said = (stderr[0].read(4096) or b"").decode(errors="replace")
            raise _refusal(runtime[0], command.command[0], said)
        keys, outputs = stdin[0], {Kind.STDOUT: stdout[0], Kind.STDERR: stderr[0]}
        if command.window:
            master = os.fdopen(receive_terminal(listener), "rb", 0)
            for each in (keys, *outputs.values()):
                each.close()
            keys, outputs = os.fdopen(os.dup(master.fileno()), "wb", 0), {Kind.STDOUT: master}
        process = None
        with contextlib.suppress(OSError):
            process = Process(int((folder / "pid").read_text()))
        unless_started.pop_all()
    status = functools.partial(exits.status_in, result[0])
    return execution.Running(keys, outputs, result[0], status, process)


def _description(places: Places, started: Started, command: execution.Command) -> dict[str, object]:
    """Describe the command's process like the container's first one, as `docker exec` does."""
    launch = replace(started.launch, args=command.command)
    variables = {name: value for name, value in launch.variables.items() if name != "TERM"}
    if command.user:
        launch = replace(launch, user=_user(command.user, places, started))
    if not command.window:
        return {**oci.process(launch.with_variables(variables)), "terminal": False}
    size = dict(zip(("height", "width"), command.window, strict=True))
    launch = launch.with_variables(variables | {"TERM": command.term})
    return {**oci.process(launch), "consoleSize": size}


def _user(wanted: str, places: Places, started: Started) -> accounts.User:
    """Look the user up in the guest's accounts as they are now."""
    if not (guest := Process.recall(places.process)):
        raise AgentError("The server is not running. Start it first.")
    read = functools.partial(guest_files.read_running, guest, started.first_id)
    try:
        user = accounts.find(wanted, read)
    except accounts.UnknownAccount as error:
        raise AgentError(f"The container has no such account: {error}") from None
    if not started.ids.has_all(user.ids):
        raise AgentError(
            f"The container was started without the ID {max(user.ids)}. Add the ID to the "
            "container's /etc/passwd or /etc/group, and reboot the server."
        )
    return user


def _refusal(runtime: str, program: str, said: str) -> AgentError:
    for words, why, status in _REFUSALS:
        if words.search(said) and re.search("exec: |executable", said):
            return execution.NotExecutable(f"{program}: {why}", status)
    return CommandFailed(runtime, said)
