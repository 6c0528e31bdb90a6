"""The calls by which other workers, and Nova's API, have a worker end exports."""

from collections.abc import Callable, Collection
from typing import Any

import oslo_messaging
from nova import rpc
from oslo_config import cfg

from nova_nested.common import broker, names

_TOPIC = "nova-nested-volumes"
_TIMEOUT = 15

Fence = Callable[[Collection[str]], None]


class Client:
    """Calls the other workers, for `fencing`."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._workers = broker.client(conf, _TOPIC, timeout=_TIMEOUT, retry=1)

    def fence(self, worker_id: str, volume_ids: Collection[str]) -> bool:
        return self._call(worker_id, "fence", volume_ids=list(volume_ids))

    def release(self, worker_id: str, volume_id: str, host_id: str) -> bool:
        return self._call(worker_id, "release", volume_id=volume_id, host_id=host_id)

    def _call(self, worker_id: str, method: str, **arguments: object) -> bool:
        try:
            self._workers.prepare(server=worker_id).call({}, method, **arguments)
        except oslo_messaging.MessagingException:
            return False
        return True


def listen(
    conf: cfg.ConfigOpts, worker_id: str, fence: Fence, release: Callable[[str, str], None]
) -> None:
    broker.serve(conf, _TOPIC, worker_id, broker.endpoint(fence=fence, release=release))


def server_for_nova(worker_id: str, fence_everywhere: Fence) -> Any:
    """A server on Nova's broker, for our middleware. Any worker may take its call."""
    target = oslo_messaging.Target(topic=names.EXPORTS_TOPIC, server=worker_id)
    return rpc.get_server(target, [broker.endpoint(fence=fence_everywhere)])
