"""Nova's compute service for one delegated host."""

import contextlib
import dataclasses
import functools
import random
import threading
import time
from collections.abc import Callable
from concurrent import futures
from typing import Any

import nova.conf
import prometheus_client
from nova import exception
from nova.compute import rpcapi
from oslo_log import log
from oslo_utils import timeutils

from nova_nested.compute import driver as drivers
from nova_nested.compute import lane, leftovers, manager, move_watch, upkeep
from nova_nested.compute.internals import service, switchboard

LOG = log.getLogger(__name__)
NOVA = nova.conf.CONF

_LISTENING = prometheus_client.Gauge(
    "nested_compute_hosts_listening", "Hosts whose messages from Nova this worker takes"
)
# A host to which Nova has sent nothing for this long is audited less often.
_IDLE_SECONDS = 300
_CALLS_AT_ONCE = 64
_NOT_STARTED = "The compute service of the delegated host failed to start. Try again later."


@dataclasses.dataclass(frozen=True)
class Started:
    compute: manager.NestedManager
    upkeep: upkeep.HostUpkeep
    moves: move_watch.MoveWatch
    cleaner: leftovers.Cleaner
    chores: service.Chores
    dispatch: Callable[[Any], None]


class HostService:
    """Listening is cheap and starting is dear, so the first message starts it if nothing has."""

    def __init__(self, name: str, epoch: int, driver: drivers.NestedDriver) -> None:
        self._name, self._epoch, self._driver = name, epoch, driver
        self._switchboard = driver.shared.switchboard
        self._since = timeutils.utcnow(with_timezone=True).replace(microsecond=0)
        self._record = service.register(name)
        self._heart = service.Heart(self._record)
        self._lines: dict[str, switchboard.Line] = {}
        self._calls = lane.Lane(_CALLS_AT_ONCE)
        self._timers = lane.Lane(2)
        self._starting = threading.Lock()
        self._started: Started | None = None
        # Casts that came while the service failed to start, with their topics.
        self._held: list[tuple[str, Any]] = []
        self._is_silent = True
        self._beat_at = self._chores_at = float("inf")
        self._called_at = float("-inf")

    def listen(self) -> None:
        for topic in {rpcapi.RPC_TOPIC, rpcapi.RPC_TOPIC_ALT} - self._lines.keys():
            queue, take = f"{topic}.{self._name}", functools.partial(self._take, topic)
            self._lines[topic] = self._switchboard.listen(queue, self._epoch, take)
            _LISTENING.inc(topic == rpcapi.RPC_TOPIC)

    def started(self) -> Started:
        with self._starting:
            if self._started is None:
                builds = self._driver.guests.builds
                compute = manager.NestedManager(self._driver, self._name, builds, self._since)
                compute.init_host(self._record)
                compute.pre_start_hook(self._record)
                self._started = Started(
                    compute,
                    upkeep.HostUpkeep(compute),
                    move_watch.MoveWatch(compute),
                    leftovers.Cleaner(compute),
                    service.Chores(compute),
                    service.dispatcher(compute),
                )
                if NOVA.periodic_enable:
                    self._chores_at = time.monotonic() + random.uniform(30, 90)
            started, held, self._held = self._started, self._held, []
        for topic, message in held:
            self._take(topic, message)
        return started

    def speak_up(self) -> None:
        """Beat now, so that the host can be READY at once."""
        self._heart.beat()
        self._is_silent = False
        self._beat_at = time.monotonic() + random.uniform(0.1, 1) * _between_beats()

    def fall_silent(self) -> None:
        """Stop heartbeats, so that Nova sees a host without a link go down, but serve on."""
        self._is_silent = True

    def pass_time(self, now: float) -> None:
        """Set going what is due. Never blocks."""
        if now >= self._beat_at and not self._is_silent:
            self._beat_at = float("inf")
            self._run(self._timers, self._beat)
        if now >= self._chores_at and not self._is_silent:
            self._chores_at = float("inf")
            self._run(self._timers, self._do_chores)

    def stop(self, is_for_good: bool) -> None:
        """As in Nova, the second queue stays open for the operations that are under way."""
        self.fall_silent()
        lines = dict(self._lines)
        with contextlib.suppress(KeyError):
            self._switchboard.hang_up(self._lines.pop(rpcapi.RPC_TOPIC))
            _LISTENING.dec()
        if self._started:
            self._started.compute.set_shutdown_in_progress()
            self._started.compute.graceful_shutdown(NOVA.manager_shutdown_timeout)
        while self._lines:
            self._switchboard.hang_up(self._lines.popitem()[1])
        for each in (self._calls, self._timers):
            each.wait_until_empty(NOVA.manager_shutdown_timeout)
        for topic, message in self._held:
            self._switchboard.put_back(topic, self._name, message)
        for line in lines.values() if is_for_good else ():
            self._switchboard.remove(line)

    def _take(self, topic: str, message: Any) -> None:
        self._called_at = time.monotonic()
        self._run(self._calls, functools.partial(self._serve, topic, message))

    def _serve(self, topic: str, message: Any) -> None:
        """The broker has let go of the message, so it is answered or kept whatever happens."""
        try:
            started = self.started()
        except Exception:
            if message.msg_id:
                error = exception.NovaException(_NOT_STARTED)
                message.reply(failure=(type(error), error, None))
                raise
            with self._starting:
                if self._started is None:
                    self._held.append((topic, message))
                    raise
                started = self._started
        started.dispatch(message)

    def _beat(self) -> None:
        began = time.monotonic()
        try:
            self._heart.beat()
        finally:
            self._beat_at = began + _between_beats()

    def _do_chores(self) -> None:
        is_idle = time.monotonic() - self._called_at > _IDLE_SECONDS
        self._chores_at = time.monotonic() + max(self.started().chores.run(is_idle), 10)

    def _run(self, threads: lane.Lane, work: Callable[[], None]) -> None:
        threads.submit(work).add_done_callback(functools.partial(_log_failure, self._name))


def _between_beats() -> float:
    """Two can be missed before Nova calls the service down."""
    return float(max(NOVA.service_down_time / 3, NOVA.report_interval))


def _log_failure(name: str, done: futures.Future[Any]) -> None:
    if error := done.exception():
        LOG.error("The service of %s failed at a task", name, exc_info=error)
