"""What all the hosts of a worker use."""

import dataclasses
from collections.abc import Callable

from oslo_config import cfg

from nova_nested import notify, pki
from nova_nested.cloud import rest
from nova_nested.compute import serial
from nova_nested.compute.internals.switchboard import Switchboard
from nova_nested.db import engine
from nova_nested.wiring import base


@dataclasses.dataclass(frozen=True)
class Shared:
    conf: cfg.ConfigOpts
    database: engine.Database
    cloud: rest.Cloud
    wirings: base.Wirings
    trust: pki.Trust
    wake_controller: Callable[[], None]
    notify: notify.Notify
    switchboard: Switchboard
    # None unless Nova's serial console is enabled.
    consoles: serial.SerialListener | None
