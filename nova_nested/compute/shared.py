"""What all the hosts of a worker use."""

import dataclasses
from collections.abc import Callable
from typing import Any

from oslo_config import cfg

from nova_nested.cloud import rest
from nova_nested.common import notify, pki
from nova_nested.compute.nova_compat.rpc_listener import RpcListener
from nova_nested.compute.transport.streams import Streams
from nova_nested.compute.volume.export_table import ExportTable
from nova_nested.db import engine
from nova_nested.wiring import base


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
    volumes: ExportTable
    # Gives the address of a host's server's console. None unless Nova's serial console is enabled.
    serial_console: Callable[[Any, str], Any] | None
    vnc_console: Callable[[Any, str], Any] | None = None
