"""What follows when a guest ends by itself: it stays off, or it is started again."""

import contextlib
import logging
import time
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from nova_nested.agent.errors import VolumeStalled
from nova_nested.agent.runtime import console
from nova_nested.agent.runtime.base import Ending, Runtime
from nova_nested.agent.servers.health import HealthChecks
from nova_nested.agent.servers.lifecycle import Servers
from nova_nested.agent.state.registry import Registry
from nova_nested.agent.state.server import ServerRecord
from nova_nested.common import threads
from nova_nested.protocol import messages

LOG = logging.getLogger(__name__)

# Docker's back-off. A guest that has run for the last of these starts it over.
_FIRST_DELAY, _LONGEST_DELAY, _STEADY_SECONDS = 0.1, 60, 10


def should_restart(record: ServerRecord, ending: Ending) -> bool:
    policy = (record.rescue or record.spec).config.restart
    has_failed = bool(ending.exit and (ending.exit.status or ending.exit.unhealthy))
    return ending.is_reboot or policy == "always" or (policy == "on-failure" and has_failed)


def next_delay(last: float, uptime: float) -> float:
    return (
        _FIRST_DELAY
        if uptime >= _STEADY_SECONDS
        else min(max(2 * last, _FIRST_DELAY), _LONGEST_DELAY)
    )


class Supervisor:
    """Reboots a guest that asks for it, and keeps to each container's restart policy."""

    def __init__(
        self, registry: Registry, runtimes: Mapping[str, Runtime], servers: Servers
    ) -> None:
        self._registry, self._runtimes, self._servers = registry, runtimes, servers
        self._delays: dict[str, float] = {}
        self.health = HealthChecks(registry, runtimes)

    def start(self) -> None:
        """Start supervising, also the servers that ended while no agent ran."""
        known = self._registry
        known.on_end = self._see_to
        self.health.start()
        for server_id in list(known.records):
            places = known.places(server_id)
            if places.process.exists() and not known.running(server_id):
                known.supervised.add(server_id)
                threads.start(self._see_to, server_id)
            elif places.last_restart.exists() and self._is_due(server_id, run=""):
                known.supervised.add(server_id)
                threads.start(self._finish_restart, server_id)

    def _see_to(self, server_id: str) -> None:
        known = self._registry
        with self._giving_up_on_failure(server_id):
            with known.locked(server_id):
                run, delay = self._run_of(server_id), self._judge(server_id)
                if delay is None:
                    self._let_go(server_id)
                    return
            known.on_change()
            self._restart(server_id, run, delay)

    def _finish_restart(self, server_id: str) -> None:
        """Finish a restart that the end of an agent has cut short."""
        with self._giving_up_on_failure(server_id):
            self._restart(server_id, "", 0)

    def _restart(self, server_id: str, run: str, delay: float) -> None:
        """Start it again after the delay, and keep trying while a volume does not answer."""
        known = self._registry
        while True:
            time.sleep(delay)
            with known.locked(server_id):
                # Meanwhile Nova may have stopped it, or started it anew.
                if not self._is_due(server_id, run):
                    if self._run_of(server_id) in ("", run):
                        self._let_go(server_id)
                    return
                try:
                    self._servers.respawn(known.record(server_id))
                    return
                except VolumeStalled as error:
                    run, delay = self._run_of(server_id), next_delay(delay, 0)
                    LOG.warning("Cannot start server %s again yet: %s", server_id, error)
                    waits = (
                        "A volume does not answer. The server starts again once the volume does."
                    )
                    console.note(known.places(server_id), waits)

    @contextlib.contextmanager
    def _giving_up_on_failure(self, server_id: str) -> Iterator[None]:
        known = self._registry
        try:
            yield
        except Exception as error:
            LOG.error("Cannot start server %s again: %s", server_id, error)
            console.note(known.places(server_id), f"The server cannot be started again: {error}")
            self._let_go(server_id)
        finally:
            known.on_change()

    def _judge(self, server_id: str) -> float | None:
        """How long to wait before starting it again. None to leave it as it is."""
        record, places = self._ended(server_id), self._registry.places(server_id)
        ending = self._runtimes[record.spec.runtime].ending(places) if record else None
        if record is None or ending is None:
            return None
        if self.health.has_stopped(server_id):
            ending = Ending(exit=replace(ending.exit or messages.Exit(0), unhealthy=True))
        delay = None
        if should_restart(record, ending):
            uptime = time.time() - places.process.stat().st_mtime
            delay = self._delays[server_id] = next_delay(self._delays.get(server_id, 0), uptime)
        if ending.exit:
            earlier = self._registry.exits.get(server_id)
            # The next agent judges a stopped server once more.
            is_news = not (noted := places.run_folder / "exit-noted").exists()
            restarts = (earlier.restarts if earlier else 0) + (is_news and delay is not None)
            last = replace(ending.exit, restarts=restarts)
            self._registry.note_exit(server_id, last, will_restart=delay is not None)
            then = "" if delay is None else f" It starts again in {delay:g} s."
            if is_news:
                noted.touch()
                console.note(places, f"{ending.exit}{then}")
                LOG.info("Server %s: %s%s", server_id, ending.exit, then)
        return delay

    def _is_due(self, server_id: str, run: str) -> bool:
        """Whether it should be running, and has not been started since that run."""
        record = self._registry.records.get(server_id)
        is_down = not self._registry.running(server_id) and self._run_of(server_id) == run
        is_on_trial = server_id in self._registry.on_trial
        return bool(record and record.start_on_boot and is_down and not is_on_trial)

    def _ended(self, server_id: str) -> ServerRecord | None:
        """The server's record, if it should be running and has ended by itself."""
        record = self._registry.records.get(server_id)
        has_ended = self._run_of(server_id) and not self._registry.running(server_id)
        return record if record and record.start_on_boot and has_ended else None

    def _run_of(self, server_id: str) -> str:
        """Tells one start of a server from the next. Empty once it has been cleaned up."""
        with contextlib.suppress(FileNotFoundError):
            return self._registry.places(server_id).process.read_text()
        return ""

    def _let_go(self, server_id: str) -> None:
        if not self._registry.running(server_id):
            self._registry.supervised.discard(server_id)
            self._delays.pop(server_id, None)
            self.health.forget(server_id)
