"""Waking the controller. A lost message only delays it until its next resync."""

import threading
from collections.abc import Callable
from typing import Any

from oslo_config import cfg
from oslo_log import log

from nova_nested.common import broker

LOG = log.getLogger(__name__)

_TOPIC = "nova-nested-controller"


def client(conf: cfg.ConfigOpts) -> Any:
    return broker.client(conf, _TOPIC, fanout=True, retry=0)


class Waker:
    """Wakes the controller, from a thread of its own so that a dead broker holds up nobody."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._client = client(conf)
        self._wanted = threading.Event()
        threading.Thread(target=self._send_forever, name="waker", daemon=True).start()

    def __call__(self) -> None:
        self._wanted.set()

    def _send_forever(self) -> None:
        while self._wanted.wait():
            self._wanted.clear()
            try:
                self._client.cast({}, "wake")
            except Exception as error:
                LOG.warning("Could not wake the controller: %s", error)


class _Endpoint:
    def __init__(self, on_wake: Callable[[], None]) -> None:
        self._on_wake = on_wake

    def wake(self, context: object) -> None:
        self._on_wake()


def listen(conf: cfg.ConfigOpts, name: str, on_wake: Callable[[], None]) -> None:
    """Listen for wakeups, without making the controller wait for a broker that is down."""
    broker.serve(conf, _TOPIC, name, _Endpoint(on_wake), wait=False)
