"""Keeping a guest's filesystems still while Cinder takes snapshots of its volumes."""

import contextlib
import logging
import threading
from collections.abc import Mapping

from nova_nested.agent.errors import AgentError
from nova_nested.agent.runtime.base import Runtime
from nova_nested.agent.state.registry import Registry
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
