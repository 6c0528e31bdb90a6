"""What all the hosts of a worker use."""

import dataclasses
from collections.abc import Callable
from typing import Any, Protocol

from oslo_config import cfg

from nova_nested.cloud import rest
from nova_nested.common import grants, notify, pki
from nova_nested.compute.host.meetings import Meetings
from nova_nested.compute.host.streams import Streams
from nova_nested.compute.nova_compat.rpc_listener import RpcListener
from nova_nested.db import engine
from nova_nested.wiring import base, name_directory


class Consoles(Protocol):
    """Where one of Nova's console proxies reaches the consoles of a worker's servers."""

    def __call__(self, host: Any, server_id: str) -> Any:
        """The address of a server's console."""

    def expect_proxy(self, server_id: str) -> None:
        """Expect the proxy, which has checked a user's token for this console."""


@dataclasses.dataclass(frozen=True)
class Shared:
    """The worker's one database, cloud client, broker connection and the like."""

    conf: cfg.ConfigOpts
    database: engine.Database
    cloud: rest.Cloud
    wirings: base.Wirings
    trust: pki.Trust
    wake_controller: Callable[[], None]
    notify: notify.Notify
    rpc_listener: RpcListener
    streams: Streams
    grants: grants.GrantFolder
    meetings: Meetings
    # None unless Nova has that kind of console enabled.
    serial_console: Consoles | None
    vnc_console: Consoles | None = None
    names: name_directory.Directory = dataclasses.field(default_factory=name_directory.Directory)
