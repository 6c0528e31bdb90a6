"""The QMP connection to each VM's QEMU, which stays open for as long as the VM runs.

QEMU serves one client at a time. Only the process that holds the agent's lock calls this.
"""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

from nova_nested.agent.errors import MonitorFailed
from nova_nested.agent.state.server import Places
from nova_nested.common import threads

_SECONDS, _ATTEMPTS = 30, 5
# A guest can raise events at will, and each makes a waiter ask QEMU again.
_LEAST_PAUSE = 0.002

_lock = threading.Lock()
_loop: asyncio.AbstractEventLoop | None = None
_monitors: dict[Path, "_Monitor"] = {}


class _Monitor:
    """One VM's connection. It is made anew after a failure."""

    def __init__(self, path: Path) -> None:
        self._path, self._turn = path, asyncio.Lock()
        self._client: Any = None
        self.changed, self.events = threading.Condition(), 0

    async def execute(self, command: str, arguments: Any, file: int | None) -> Any:
        # Hosts that run only containers never pay for this import.
        from qemu import qmp

        try:
            # QEMU gives a descriptor to the next command, so no other may come between.
            async with asyncio.timeout(_SECONDS), self._turn:
                try:
                    return await self._send(command, arguments, file)
                except asyncio.CancelledError:
                    await self.disconnect()
                    raise
        except (qmp.QMPError, OSError) as error:
            cause = str(error) or f"it gave no answer in {_SECONDS} seconds"
            raise MonitorFailed(f"QEMU did not take the command {command}: {cause}") from None

    async def disconnect(self) -> None:
        from qemu import qmp

        client, self._client = self._client, None
        if client:
            with contextlib.suppress(qmp.QMPError, EOFError, OSError):
                await client.disconnect()

    async def _send(self, command: str, arguments: Any, file: int | None) -> Any:
        from qemu import qmp

        attempts = _ATTEMPTS
        while not self._client or self._client.runstate != qmp.Runstate.RUNNING:
            await self.disconnect()
            self._client = qmp.QMPClient()
            self._client.events.event_filter = self._count_event
            try:
                await self._client.connect(str(self._path))
            except qmp.ConnectError as error:
                # An event can overtake QEMU's first answer, which the library takes for a refusal.
                attempts -= 1
                if not attempts or not isinstance(error.exc, qmp.qmp_client.NegotiationError):
                    raise
        if file is not None:
            self._client.send_fd_scm(file)
        return await self._client.execute(command, arguments)

    def _count_event(self, event: object) -> bool:
        """Wake the waiters, and reject the event, since the library would store it for ever."""
        with self.changed:
            self.events += 1
            self.changed.notify_all()
        return False


def socket_file(places: Places) -> Path:
    return places.run_folder / "monitor"


def execute(places: Places, command: str, arguments: Any = None, file: int | None = None) -> Any:
    """Run a QMP command, and return its result. `file` is a descriptor to send along."""
    return _run(_of(places).execute(command, arguments, file))


def wait_until(places: Places, is_over: Callable[[], bool], seconds: float, poll: float) -> bool:
    """Ask `is_over` after each event and every `poll` seconds. Return False after `seconds`."""
    monitor, deadline = _of(places), time.monotonic() + seconds
    while True:
        seen = monitor.events
        if is_over():
            return True
        if time.monotonic() > deadline:
            return False
        time.sleep(_LEAST_PAUSE)
        with monitor.changed:
            if monitor.events == seen:
                monitor.changed.wait(poll)


def close(places: Places) -> None:
    """Close the connection of a VM that has ended."""
    if monitor := _monitors.pop(socket_file(places), None):
        _run(monitor.disconnect())


def _of(places: Places) -> _Monitor:
    path = socket_file(places)
    return _monitors.get(path) or _monitors.setdefault(path, _Monitor(path))


def _run(work: Coroutine[Any, Any, Any]) -> Any:
    """Run a coroutine in the one thread that serves all monitors."""
    global _loop
    with _lock:
        if not _loop:
            _loop = asyncio.new_event_loop()
            threads.start(_loop.run_forever)
    return asyncio.run_coroutine_threadsafe(work, _loop).result()
