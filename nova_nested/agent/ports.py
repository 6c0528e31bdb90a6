"""Plugging servers' ports in, each by its attachment."""

import contextlib
import socket
import threading
from collections.abc import Callable, Mapping

from nova_nested.agent import devices
from nova_nested.agent.attachments import bridge
from nova_nested.agent.attachments.base import Attachment
from nova_nested.agent.config import Config
from nova_nested.agent.errors import AgentError
from nova_nested.protocol.messages import Port

_LINK_CHANGES = 1


class Ports:
    """Hands each port to the attachment that it names."""

    def __init__(self, attachments: Mapping[str, Attachment]) -> None:
        self._attachments = attachments
        self._plugged: dict[str, Port] = {}

    def plug(self, port: Port) -> None:
        if port.attachment not in self._attachments:
            raise AgentError(f"No attachment {port.attachment} here. Upgrade the agent.")
        if self._plugged.pop(port.id, None) != port:
            self._attachments[port.attachment].plug(port)
        self._plugged[port.id] = port

    def unplug(self, port: Port) -> None:
        self._plugged.pop(port.id, None)
        devices.delete(devices.name_of(port))
        if port.attachment in self._attachments:
            self._attachments[port.attachment].unplug(port)


def watch_bridges(config: Config, on_change: Callable[[], object]) -> None:
    def watch() -> None:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
            kernel.bind((0, _LINK_CHANGES))
            known = bridge.physical_networks(config)
            while True:
                # An overrun is news too.
                with contextlib.suppress(OSError):
                    kernel.recv(65536)
                if known != (known := bridge.physical_networks(config)):
                    on_change()

    threading.Thread(target=watch, daemon=True).start()
