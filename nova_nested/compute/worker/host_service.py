"""Nova's compute service for one delegated host."""

import contextlib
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
from oslo_log import log
from oslo_utils import timeutils

from nova_nested.common import executor
from nova_nested.compute.moves import peer_rpc
from nova_nested.compute.moves.leftovers import Cleaner
from nova_nested.compute.moves.live_destination import DestinationEndpoint
from nova_nested.compute.moves.live_transfer import LiveTransfer
from nova_nested.compute.moves.recovery import Recovery
from nova_nested.compute.nova.manager import NestedManager
from nova_nested.compute.nova_compat import rpc_listener, service
from nova_nested.compute.servers.served_host import ServedHost
from nova_nested.compute.servers.server_sync import ServerSync
from nova_nested.compute.volumes.volume_watch import VolumeWatch

LOG = log.getLogger(__name__)
NOVA = nova.conf.CONF

_LISTENING = prometheus_client.Gauge(
    "nested_compute_hosts_listening", "Hosts whose messages from Nova this worker takes"
)
# A host to which Nova has sent nothing for this long is audited less often.
_IDLE_SECONDS = 300
# Of Nova's `service_down_time`. The rest allows for clocks that differ.
_SAFE_SILENCE = 0.9
_CALLS_AT_ONCE = 64
_LAST_CALLS_SECONDS = 20
_NOT_STARTED = "The compute service of the delegated host failed to start. Try again later."


class Started:
    """The parts of a service that has started."""

    def __init__(self, host: ServedHost, compute: NestedManager) -> None:
        self.compute = compute
        self.servers = ServerSync(host, compute.steps)
        self.volumes = VolumeWatch(compute.attachments)
        self.moves = Recovery(host, compute.cold_moves, compute.live_moves, compute.evacuations)
        self.cleaner = Cleaner(host, compute.steps, self.moves)
        idle_seconds = host.shared.conf.compute.idle_audit_interval
        self.nova_periodics = service.NovaPeriodics(compute, idle_seconds)
        self.dispatch = service.dispatcher(
            compute,
            peer_rpc.SourceEndpoint(host.link),
            DestinationEndpoint(host, compute.live_destination),
        )


class HostService:
    """A host's queues, heartbeats and manager. The manager is costly, and starts when needed."""

    def __init__(self, host: ServedHost, epoch: int) -> None:
        self._host, self._name, self._epoch = host, host.name, epoch
        self._rpc_listener = host.shared.rpc_listener
        self._since = timeutils.utcnow(with_timezone=True).replace(microsecond=0)
        self._record = service.register(host.name)
        self._heartbeat = service.Heartbeat(self._record)
        self._consumers: dict[str, rpc_listener.HostConsumer] = {}
        self._calls = executor.Executor(_CALLS_AT_ONCE)
        self._timers = executor.Executor(2)
        self._live_transfer = LiveTransfer(host)
        self._starting = threading.Lock()
        self._started: Started | None = None
        # Casts that came while the service failed to start, with their topics.
        self._held: list[tuple[str, Any]] = []
        self._beat_at = self._periodics_at = float("inf")
        self._seen_at = self._called_at = float("-inf")
        self._was_missed = False

    def listen(self) -> None:
        """Take Nova's messages. Those for a standby stay in its queue until it is ready."""
        if self._host.record.is_standby:
            return
        for topic in {service.TOPIC, service.LASTING_TOPIC} - self._consumers.keys():
            queue, take = f"{topic}.{self._name}", functools.partial(self._take, topic)
            self._consumers[topic] = self._rpc_listener.listen(queue, self._epoch, take)
            _LISTENING.inc(topic == service.TOPIC)

    def started(self) -> Started:
        with self._starting:
            if self._started is None:
                LOG.debug("Starting the service of %s", self._name)
                compute = NestedManager(self._host, self._live_transfer, self._since)
                self._host.volumes.restore()
                compute.init_host(self._record)
                compute.pre_start_hook(self._record)
                self._started = Started(self._host, compute)
                if NOVA.periodic_enable:
                    self._periodics_at = time.monotonic() + random.uniform(30, 90)
            started, held, self._held = self._started, self._held, []
        for topic, message in held:
            self._take(topic, message)
        return started

    def tend_late_builds(self) -> float:
        """Open the queue of a standby that has become ready. Return how long nothing is due."""
        self.listen()
        return self._started.compute.arrivals.late.tend() if self._started else float("inf")

    def publish_unstarted(self) -> None:
        """Register the node and the inventory of a standby, with a manager that is not kept."""
        compute = NestedManager(self._host, self._live_transfer, self._since)
        compute.rt.set_service_ref(self._record)
        sync = ServerSync(self._host, compute.steps)
        # A new provider gets its traits first, and its inventory only the next time.
        for _ in range(2):
            sync.publish_resources()

    def start_heartbeats(self) -> bool:
        """Beat now if that cannot wait. Return whether Nova has had it up since the last start."""
        if time.monotonic() - self._seen_at >= NOVA.service_down_time - _between_beats():
            self._beat()
        was_missed, self._was_missed = self._was_missed, False
        return not was_missed

    def note_heartbeat(self, at: float) -> None:
        """Note the worker's heartbeat. The host's own is due only if those fail, and staggered."""
        if time.monotonic() - self._seen_at > NOVA.service_down_time * _SAFE_SILENCE:
            self._was_missed = True
        self._seen_at = at
        self._beat_at = at + random.uniform(1, 1.4) * _between_beats()

    def is_idle_since(self, moment: float) -> bool:
        """Whether Nova has sent it nothing since then, and nothing is under way."""
        busy = (self._calls, self._host.guests.builds, self._live_transfer.threads)
        return self._called_at < moment and all(each.wait_until_empty(0) for each in busy)

    def pass_time(self, now: float) -> None:
        """Set going what is due. Never blocks."""
        if now >= self._beat_at:
            self._beat_at = float("inf")
            self._run(self._timers, self._beat)
        if now >= self._periodics_at:
            self._periodics_at = float("inf")
            self._run(self._timers, self._run_periodics)

    def stop(self, is_for_good: bool) -> None:
        """Stop the service. As in Nova, the second queue stays open for running operations."""
        consumers = dict(self._consumers)
        with contextlib.suppress(KeyError):
            self._rpc_listener.hang_up(self._consumers.pop(service.TOPIC))
            _LISTENING.dec()
        deadline = time.monotonic() + NOVA.manager_shutdown_timeout
        self._wait_for_operations(deadline)
        if self._started:
            self._started.compute.cleanup_host()
        while self._consumers:
            self._rpc_listener.hang_up(self._consumers.popitem()[1])
        self._wait_for_operations(max(deadline, time.monotonic() + _LAST_CALLS_SECONDS))
        for topic, message in self._held:
            self._rpc_listener.put_back(topic, self._name, message)
        for consumer in consumers.values() if is_for_good else ():
            self._rpc_listener.remove(consumer)
        if is_for_good and self._host.record.is_standby:
            self._rpc_listener.delete(f"{service.TOPIC}.{self._name}")

    def _wait_for_operations(self, deadline: float) -> None:
        """Wait for the operations in this order, since a call may start a build."""
        host = self._host
        working = (host.guests.builds, self._live_transfer.threads, host.volumes.repairs)
        for each in (self._calls, *working, self._timers):
            each.wait_until_empty(deadline - time.monotonic())

    def _take(self, topic: str, message: Any) -> None:
        LOG.debug("%s got the message %s", self._name, message.message.get("method"))
        self._called_at = time.monotonic()
        self._run(self._calls, functools.partial(self._serve, topic, message))

    def _serve(self, topic: str, message: Any) -> None:
        """Answer or keep a message whatever happens, since the broker has let go of it."""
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
            self._heartbeat.beat()
            self.note_heartbeat(began)
        except Exception:
            self._beat_at = began + _between_beats()
            raise

    def _run_periodics(self) -> None:
        is_idle = time.monotonic() - self._called_at > _IDLE_SECONDS
        self._periodics_at = time.monotonic() + max(self.started().nova_periodics.run(is_idle), 10)

    def _run(self, threads: executor.Executor, work: Callable[[], None]) -> None:
        threads.submit(work).add_done_callback(functools.partial(_log_failure, self._name))


def _between_beats() -> float:
    """The seconds between heartbeats: one can be missed before Nova calls the service down."""
    return float(max(NOVA.service_down_time / 3, NOVA.report_interval))


def _log_failure(name: str, done: futures.Future[Any]) -> None:
    if error := done.exception():
        LOG.error("The service of %s failed at a task", name, exc_info=error)
