"""Waking the controller. A lost message only delays it until its next resync."""

from collections.abc import Callable
from typing import Any

from oslo_config import cfg
from oslo_log import log

from nova_nested.common import broker, executor

LOG = log.getLogger(__name__)

_TOPIC = "nova-nested-controller"


def client(conf: cfg.ConfigOpts) -> Any:
    return broker.client(conf, _TOPIC, fanout=True, retry=0)


class Waker:
    """Wakes the controller, from a thread of its own so that a dead broker holds up nobody."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._client, self._sender = client(conf), executor.Executor(1)

    def __call__(self) -> None:
        if self._sender.wait_until_none_waits(0):
            self._sender.submit(self._send)

    def _send(self) -> None:
        try:
            self._client.cast({}, "wake")
        except Exception as error:
            LOG.warning("Could not wake the controller: %s", error)


def listen(conf: cfg.ConfigOpts, name: str, on_wake: Callable[[], None]) -> None:
    """Listen for wakeups, without making the controller wait for a broker that is down."""
    broker.serve(conf, _TOPIC, name, broker.endpoint(wake=on_wake), wait=False)
