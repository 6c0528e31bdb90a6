"""Running a health check's command in a container, within limits of time and output."""

import contextlib
import dataclasses
import os
import select
import time

from nova_nested.agent.errors import AgentError, CommandFailed
from nova_nested.agent.runtime import execution
from nova_nested.agent.runtime.base import Runtime
from nova_nested.agent.runtime.healthcheck import Check
from nova_nested.agent.runtime.sessions import Session
from nova_nested.agent.state.server import Places
from nova_nested.agent.system import cgroup
from nova_nested.common.process import Process

# As much as Docker keeps.
MOST_OUTPUT = 4096
_CHUNK_BYTES = 64 * 1024
# Bounds the CPU that a check can burn out here by printing without end.
_FLOOD_PAUSE = 0.005
_LOOK_SECONDS = 0.25
_DEATH_SECONDS = 1


@dataclasses.dataclass(frozen=True)
class Result:
    """How one check has ended."""

    # It continues "The check", and holds nothing of the guest's. None if the check has passed.
    failure: str | None
    # It may hold secrets.
    output: bytes = b""


class Probe:
    """Runs one container's checks, one at a time."""

    def __init__(self, runtime: Runtime, places: Places, check: Check) -> None:
        self._runtime, self._places, self._check = runtime, places, check
        self._killed: Process | None = None

    def run(self) -> Result | None:
        """None if the container was frozen meanwhile, by a pause or for a copy of its disk."""
        if self._is_frozen():
            return None
        # One that waits for a stalled disk outlasts SIGKILL, and more of them must not pile up.
        if self._killed and not self._killed.wait(_DEATH_SECONDS):
            return Result("has still not ended")
        try:
            running = self._runtime.execute(self._places, execution.Command(self._check.command))
        except (AgentError, OSError) as error:
            was_frozen = isinstance(error, CommandFailed) and "paused" in error.output
            output = str(error).encode(errors="replace")
            return None if was_frozen or self._is_frozen() else Result("could not be run", output)
        with contextlib.ExitStack() as opened:
            for each in (running.ended, *running.outputs.values()):
                opened.enter_context(each)
            running.stdin.close()
            return self._await_end(running)

    def _await_end(self, running: execution.Running) -> Result | None:
        poller, ended, output = select.poll(), running.ended.fileno(), b""
        for file in (running.ended, *running.outputs.values()):
            poller.register(file, select.POLLIN)
        deadline, was_frozen = time.monotonic() + self._check.timeout, False
        while True:
            left = max(deadline - time.monotonic(), 0)
            ready = {each for each, _ in poller.poll(min(left, _LOOK_SECONDS) * 1000)}
            for each in ready - {ended}:
                if not (data := os.read(each, _CHUNK_BYTES)):
                    poller.unregister(each)
                output = (output + data)[:MOST_OUTPUT]
            if ended in ready:
                if not (status := running.status()):
                    return Result(None)
                failure = f"exited with status {status}"
                break
            was_frozen = was_frozen or self._is_frozen()
            if not left:
                if running.process:
                    Session(running.process).kill()
                self._killed, failure = running.process, f"took over {self._check.timeout:g} s"
                break
            time.sleep(_FLOOD_PAUSE * bool(ready))
        return None if was_frozen else Result(failure, output)

    def _is_frozen(self) -> bool:
        return cgroup.is_frozen(self._places.server_id)
