"""Keeping a guest's filesystems still while its disks are copied, or Cinder takes snapshots."""

import contextlib
import dataclasses
import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping

from nova_nested.agent.errors import AgentError
from nova_nested.agent.runtime.base import Runtime
from nova_nested.agent.state.registry import Registry
from nova_nested.agent.state.server import Places, ServerRecord
from nova_nested.common import threads

LOG = logging.getLogger(__name__)

# The request to thaw is lost if Nova's API or the worker dies.
_MOST_SECONDS = 300


class Quiescing:
    """Freezes and thaws guests. None stays frozen for want of a request."""

    def __init__(self, registry: Registry, runtimes: Mapping[str, Runtime]) -> None:
        self._registry, self._runtimes = registry, runtimes
        self._thawed: dict[str, threading.Event] = {}

    def set(self, server_id: str, frozen: bool) -> None:
        with self._registry.locked(server_id):
            if thawed := self._thawed.pop(server_id, None):
                thawed.set()
            record, places = self._registry.record(server_id), self._registry.places(server_id)
            runtime = self._runtimes[record.spec.runtime]
            if record.resting or not self._registry.running(server_id):
                raise AgentError("The server is not running. Start it first.")
            if not frozen:
                runtime.quiesce(places, frozen=False)
                places.quiesced.unlink(missing_ok=True)
                return
            # For the next agent, which thaws it.
            places.quiesced.touch()
            try:
                runtime.quiesce(places, frozen=True)
            except BaseException:
                places.quiesced.unlink()
                raise
            thawed = self._thawed[server_id] = threading.Event()
            threads.start(self._thaw_at_last, server_id, thawed)

    def _thaw_at_last(self, server_id: str, thawed: threading.Event) -> None:
        if not thawed.wait(_MOST_SECONDS):
            LOG.warning("Thawing server %s, whose snapshot has not ended", server_id)
            with contextlib.suppress(AgentError):
                self.set(server_id, frozen=False)


@dataclasses.dataclass
class Pause:
    """A time for which a guest stands still."""

    # The guest has been woken before the work was done, which is then worthless.
    is_overdue: bool = False
    # Known once it is over. Zero for a guest that its user had paused.
    milliseconds: int = 0


@contextlib.contextmanager
def paused(
    record: ServerRecord,
    runtime: Runtime,
    places: Places,
    flush: Callable[[], None],
    most_seconds: float,
) -> Iterator[Pause]:
    """Have a running guest stand still with all its data written. The caller holds its lock.

    It is woken after `most_seconds` whatever the work is waiting for, and that raises afterwards.
    """
    pause, is_over = Pause(), threading.Event()

    def wake() -> None:
        if not record.resting:
            runtime.unpause(places)

    def wake_if_overdue() -> None:
        if not is_over.wait(most_seconds):
            pause.is_overdue = True
            wake()

    # The first flush keeps the pause short.
    flush()
    began = time.monotonic()
    with _quiesced(record, runtime, places):
        watch = threads.start(wake_if_overdue)
        try:
            runtime.pause(places)
            flush()
            yield pause
        finally:
            is_over.set()
            watch.join()
            wake()
    pause.milliseconds = 0 if record.resting else round((time.monotonic() - began) * 1000)
    if pause.is_overdue:
        raise AgentError(
            f"The server resumed after {most_seconds:g} seconds, before its disks were copied. "
            "Have the host's owner put the agent's state_dir on XFS or Btrfs, which copy at "
            "once."
        )


@contextlib.contextmanager
def _quiesced(record: ServerRecord, runtime: Runtime, places: Places) -> Iterator[None]:
    """Quiesce the guest if it can be. That is a condition only if its image insists."""
    hardware = record.spec.hardware
    if hardware.has_guest_agent and not record.resting:
        places.quiesced.touch()
        try:
            runtime.quiesce(places, frozen=True)
        except AgentError as error:
            places.quiesced.unlink()
            if hardware.must_quiesce:
                raise
            LOG.warning("Copying the disk of %s without quiescing: %s", places.server_id, error)
    try:
        yield
    finally:
        if places.quiesced.exists():
            runtime.quiesce(places, frozen=False)
            places.quiesced.unlink()
