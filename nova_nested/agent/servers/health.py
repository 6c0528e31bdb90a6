"""Checking each running container's health, and stopping one whose policy restarts it."""

import contextlib
import logging
import os
import signal
import time
from collections.abc import Mapping
from pathlib import Path

import msgspec

from nova_nested.agent.runtime import console
from nova_nested.agent.runtime.base import Runtime
from nova_nested.agent.runtime.healthcheck import Check
from nova_nested.agent.servers.health_probe import Probe, Result
from nova_nested.agent.state.registry import Registry
from nova_nested.agent.state.server import Places
from nova_nested.agent.system import background, cgroup
from nova_nested.agent.volumes import sockets
from nova_nested.common import threads
from nova_nested.common.process import Process
from nova_nested.common.token_bucket import TokenBucket
from nova_nested.protocol.health import Health

LOG = logging.getLogger(__name__)

# As `docker restart` gives.
_GRACE_SECONDS = 10
_LOCK_SECONDS = 1
_STALL_SECONDS = 1
# For starting the checks' processes, and for a snapshot that freezes the container.
_SLACK_SECONDS = 60
_STATE_BYTES = 512
# A host may tell the cloud only so much, and one container's changes must not use that up.
_NEWS_PER_SECOND, _NEWS_AT_ONCE = 1 / 30, 6


class _State(msgspec.Struct):
    """What the checks of one start have found. The standby and the next agent go on from it."""

    # On the monotonic clock, which all processes share.
    started_at: float
    health: Health = Health.STARTING
    failures: int = 0
    last_failure: str = ""
    was_stopped: bool = False


class _Run:
    """One start of a container that has a check."""

    def __init__(self, places: Places, process: Process, check: Check) -> None:
        self.places, self.process, self.check = places, process, check
        self.state = _stored(places) or _State(time.monotonic())
        # The failures in a row that no stalled volume explains.
        self.own_failures = self.state.failures
        self.has_news, self.news = False, TokenBucket(_NEWS_PER_SECOND, _NEWS_AT_ONCE)
        # Rewritten in place: a new file could keep a stop from removing the run folder.
        descriptor = os.open(_state_file(places), os.O_WRONLY | os.O_CREAT, 0o600)
        self.file = os.fdopen(descriptor, "wb", 0)
        self.save()

    @property
    def uptime(self) -> float:
        return time.monotonic() - self.state.started_at

    def save(self) -> None:
        with contextlib.suppress(OSError):
            os.pwrite(self.file.fileno(), msgspec.json.encode(self.state).ljust(_STATE_BYTES), 0)


class HealthChecks:
    """Runs the checks, in a thread for each container. They need no cloud."""

    def __init__(self, registry: Registry, runtimes: Mapping[str, Runtime]) -> None:
        self._registry, self._runtimes = registry, runtimes
        self._runs: dict[str, _Run] = {}

    def start(self) -> None:
        """Check the containers that run, and each that is started from now on."""
        self._registry.on_start = self._begin
        for server_id in list(self._registry.processes):
            self._begin(server_id)

    def states(self) -> dict[str, Health]:
        found = ((each, self._health_of(each)) for each in list(self._registry.records))
        return {server_id: health for server_id, health in found if health}

    def await_verdict(self, server_id: str, steady_seconds: float = 10) -> str | None:
        """Wait until a started container is healthy. Return why it is not, with no secret.

        One that has no check only has to keep running for `steady_seconds`.
        """
        process, run = self._registry.running(server_id), self._runs.get(server_id)
        if process and run and run.process is process:
            state, seconds = run.state, run.check.longest_start + _SLACK_SECONDS
            threads.poll(lambda: state.health is not Health.STARTING or process.wait(0), seconds)
            if state.health is Health.UNHEALTHY:
                return f"The container's health check {state.last_failure}."
            if state.health is Health.STARTING and process.is_running:
                return f"The container did not become healthy within {seconds:.0f} s."
        elif process:
            process.wait(steady_seconds)
        if process and process.is_running:
            return None
        record, places = self._registry.record(server_id), self._registry.places(server_id)
        ending = self._runtimes[record.spec.runtime].ending(places)
        return str(ending.exit) if ending and ending.exit else "The container has ended."

    def has_stopped(self, server_id: str) -> bool:
        """Whether a container that has ended was stopped for being unhealthy."""
        state = _stored(self._registry.places(server_id))
        return bool(state and state.was_stopped)

    def forget(self, server_id: str) -> None:
        """Drop what is known of a container that is not going to be restarted."""
        if (run := self._runs.get(server_id)) and not run.process.is_running:
            self._runs.pop(server_id, None)

    def _health_of(self, server_id: str) -> Health | None:
        record, run = self._registry.records.get(server_id), self._runs.get(server_id)
        if not record or record.resting or not record.start_on_boot:
            return None
        if not (process := self._registry.running(server_id)):
            return Health.UNHEALTHY if run and server_id in self._registry.supervised else None
        if run and run.process is process:
            return run.state.health
        # Its start is still under way.
        return Health.STARTING if self._check_of(server_id) else None

    def _check_of(self, server_id: str) -> Check | None:
        record = self._registry.records.get(server_id)
        runtime = record and not record.rescue and self._runtimes.get(record.spec.runtime)
        return runtime.healthcheck(record) if record and runtime else None

    def _begin(self, server_id: str) -> None:
        process, check = self._registry.processes.get(server_id), self._check_of(server_id)
        if not process or not check:
            self._runs.pop(server_id, None)
            return
        with background.logged(f"check the health of server {server_id}"):
            run = self._runs[server_id] = _Run(self._registry.places(server_id), process, check)
            runtime = self._runtimes[self._registry.record(server_id).spec.runtime]
            threads.start(self._keep_checking, run, runtime)

    def _keep_checking(self, run: _Run, runtime: Runtime) -> None:
        check, state, probe = run.check, run.state, Probe(runtime, run.places, run.check)
        with run.file:
            while not run.process.wait(check.pause(run.uptime, state.health is Health.STARTING)):
                with background.logged(f"check the health of server {run.places.server_id}"):
                    is_excused = state.health is Health.STARTING and run.uptime < check.start_period
                    result = probe.run()
                    if result and self._should_run(run) and not (result.failure and is_excused):
                        self._count(run, result)
                        if run.own_failures >= check.retries:
                            self._stop(run, runtime)

    def _count(self, run: _Run, result: Result) -> None:
        state, health = run.state, Health.HEALTHY
        if result.failure:
            state.failures, state.last_failure = state.failures + 1, result.failure
            run.own_failures = 0 if self._has_stalled_volume(run) else run.own_failures + 1
            health = Health.UNHEALTHY if state.failures >= run.check.retries else state.health
        else:
            state.failures, run.own_failures, state.was_stopped = 0, 0, False
        if health is not state.health and Health.UNHEALTHY in (health, state.health):
            console.note(run.places, _told(result))
        run.has_news |= health is not state.health
        state.health = health
        run.save()
        if run.has_news and run.news.spend():
            run.has_news = False
            LOG.info("Server %s is %s", run.places.server_id, health)
            self._registry.on_change()

    def _has_stalled_volume(self, run: _Run) -> bool:
        """A restart does not help then, and could not even finish."""
        spec, relays = (
            self._registry.record(run.places.server_id).spec,
            sockets.of(run.places.config),
        )
        return any(relays.seconds_stalled(spec.id, v.id) > _STALL_SECONDS for v in spec.volumes)

    def _stop(self, run: _Run, runtime: Runtime) -> None:
        """End an unhealthy container, for the supervisor to restart it."""
        server_id, lock = run.places.server_id, self._registry.locked(run.places.server_id)
        if self._registry.record(server_id).spec.config.restart == "never":
            return
        # Whoever holds it may take long. The next check then tells whether this is still due.
        if not lock.acquire(timeout=_LOCK_SECONDS):
            return
        try:
            if not self._should_run(run) or cgroup.is_frozen(server_id):
                return
            run.state.was_stopped = True
            run.save()
            runtime.ask_to_shut_down(run.places, run.process)
            # A stopped process handles no signal until it is continued.
            run.process.send(signal.SIGCONT)
        finally:
            lock.release()
        if not run.process.wait(_GRACE_SECONDS):
            with lock:
                if self._should_run(run) and not cgroup.is_frozen(server_id):
                    run.process.send(signal.SIGKILL)

    def _should_run(self, run: _Run) -> bool:
        """False once the container has ended, or is being stopped or paused."""
        record = self._registry.records.get(run.places.server_id)
        return bool(record and record.start_on_boot and run.process.is_running)


def _told(result: Result) -> str:
    """A line for the server's log, which only its own project reads."""
    if not result.failure:
        return "The container is healthy again."
    output = " ".join(result.output.decode(errors="replace").split())
    return f"The container is unhealthy. Its check {result.failure}{output and ': '}{output or '.'}"


def _state_file(places: Places) -> Path:
    return places.run_folder / "health.json"


def _stored(places: Places) -> _State | None:
    with contextlib.suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(_state_file(places).read_bytes(), type=_State)
    return None
