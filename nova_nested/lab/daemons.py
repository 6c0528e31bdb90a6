"""Starting and stopping long-running processes, from inside the lab."""

import dataclasses
import http.client
import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence

from nova_nested.common.process import Process
from nova_nested.lab import programs
from nova_nested.lab.layout import Lab, LabError

_START_SECONDS = 300
_STOP_SECONDS = 60
# The queue manager would give all that run under gunicorn the same queues.
_QUEUE_NAME = "OS_OSLO_MESSAGING_RABBIT__PROCESSNAME"


@dataclasses.dataclass(frozen=True)
class Daemon:
    """How to start a service, and how to tell that it is ready."""

    name: str
    command: Sequence[object]
    # The port on which it answers HTTP once it is ready, or the words that it then logs.
    ready: int | str
    environment: Mapping[str, str] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Starting:
    """A service that has been started, and can be waited for."""

    lab: Lab
    daemon: Daemon
    process: Process
    log_start: int

    def wait(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not self._is_ready():
            if self.process.wait(0.1) or time.monotonic() > deadline:
                raise LabError(
                    f"{self.daemon.name} did not start. The end of "
                    f"{self.lab.log(self.daemon.name)}:\n{programs.tail(self._output())}"
                )

    def _output(self) -> str:
        return (
            self.lab.log(self.daemon.name).read_bytes()[self.log_start :].decode(errors="replace")
        )

    def _is_ready(self) -> bool:
        if isinstance(self.daemon.ready, str):
            return self.daemon.ready in self._output()
        connection = http.client.HTTPConnection("127.0.0.1", self.daemon.ready, timeout=5)
        try:
            connection.request("GET", "/")
            return connection.getresponse().status < 500
        except (OSError, http.client.HTTPException):
            return False
        finally:
            connection.close()


def start(lab: Lab, daemon: Daemon) -> Starting:
    command = [str(each) for each in daemon.command]
    with lab.log(daemon.name).open("ab") as log:
        log_start = log.tell()
        try:
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**lab.environment(), _QUEUE_NAME: daemon.name, **daemon.environment},
                cwd=lab.run,
                start_new_session=True,
            )
        except FileNotFoundError:
            raise programs.missing(command[0]) from None
    process = Process(child.pid)
    process.remember(lab.pids / daemon.name)
    return Starting(lab, daemon, process, log_start)


def find(lab: Lab, name: str) -> Process | None:
    return Process.recall(lab.pids / name)


def stop(lab: Lab, name: str, kill: bool = False) -> None:
    process = find(lab, name)
    if process is None:
        return
    if not kill:
        process.send(signal.SIGTERM)
    if kill or not process.wait(_STOP_SECONDS):
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
