"""Keeping a guest's filesystems still while Cinder takes snapshots of its volumes."""

import contextlib
import logging
import threading
from collections.abc import Mapping

from nova_nested.agent.errors import AgentError
from nova_nested.agent.runtime.base import Runtime
from nova_nested.agent.state.registry import Registry

LOG = logging.getLogger(__name__)

# The request to thaw is lost if Nova's API or the worker dies.
_MOST_SECONDS = 300


class Quiescing:
    """Freezes and thaws guests. None stays frozen for want of a request."""

    def __init__(self, registry: Registry, runtimes: Mapping[str, Runtime]) -> None:
        self._registry, self._runtimes = registry, runtimes
        self._timers: dict[str, threading.Timer] = {}

    def set(self, server_id: str, frozen: bool) -> None:
        with self._registry.locked(server_id):
            if timer := self._timers.pop(server_id, None):
                timer.cancel()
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
            timer = self._timers[server_id] = threading.Timer(
                _MOST_SECONDS, self._thaw, [server_id]
            )
            timer.daemon = True
            timer.start()

    def _thaw(self, server_id: str) -> None:
        LOG.warning("Thawing server %s, whose snapshot has not ended", server_id)
        with contextlib.suppress(AgentError):
            self.set(server_id, frozen=False)
