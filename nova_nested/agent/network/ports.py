"""Plugging servers' ports in, each by its attachment, and keeping them so."""

import logging
from collections.abc import Iterable, Mapping

from nova_nested.agent.errors import AgentError
from nova_nested.agent.network import devices
from nova_nested.agent.network.base import Attachment
from nova_nested.agent.system import commands
from nova_nested.common.locks import Locks
from nova_nested.protocol.messages import Port

LOG = logging.getLogger(__name__)


class Ports:
    """Hands each port to the attachment that it names."""

    def __init__(self, attachments: Mapping[str, Attachment]) -> None:
        self._attachments = attachments
        self._locked = Locks()
        # What each port of a running server should be, and what this agent has made it.
        self._wanted: dict[str, Port] = {}
        self._plugged: dict[str, Port] = {}

    def adopt(self, ports: Iterable[Port]) -> None:
        """Take over ports that an earlier agent has plugged."""
        self._wanted |= {port.id: port for port in ports}

    def plug(self, port: Port) -> None:
        if port.attachment not in self._attachments:
            raise AgentError(
                f"This host's agent does not know the attachment {port.attachment}. Upgrade the "
                "agent."
            )
        with self._locked(port.id):
            try:
                if self._plugged.pop(port.id, None) != port:
                    self._attachments[port.attachment].plug(port)
                self._plugged[port.id] = port
            finally:
                self._wanted[port.id] = port

    def unplug(self, port: Port) -> None:
        with self._locked(port.id):
            self._wanted.pop(port.id, None)
            self._plugged.pop(port.id, None)
            devices.delete(devices.name_of(port))
            if port.attachment in self._attachments:
                self._attachments[port.attachment].unplug(port)

    def repair(self) -> None:
        """Plug again what another program has undone. A port that cannot be is cut off."""
        present = devices.present()
        live = [port for port in list(self._wanted.values()) if devices.name_of(port) in present]
        for name, attachment in self._attachments.items():
            own = [port for port in live if port.attachment == name]
            for port in attachment.drifted(own) if own else ():
                with self._locked(port.id):
                    if self._wanted.get(port.id) == port:
                        _plug_again(attachment, port)


def _plug_again(attachment: Attachment, port: Port) -> None:
    try:
        attachment.plug(port)
    except (AgentError, OSError) as error:
        LOG.error(
            "Cannot repair port %s, which stays down until a repair works: %s", port.id, error
        )
        if devices.is_up(devices.name_of(port)):
            commands.run("ip", "link", "set", "dev", devices.name_of(port), "down")
    else:
        LOG.warning("Repaired port %s, which another program had changed", port.id)
