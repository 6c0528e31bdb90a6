"""What an attachment does."""

import abc
from collections.abc import Iterable, Sequence

from nova_nested.agent.config import Config
from nova_nested.protocol.messages import Port


class Attachment(abc.ABC):
    """The host's half of one way to put a port on its network."""

    def __init__(self, config: Config) -> None:
        self.config = config

    @abc.abstractmethod
    def plug(self, port: Port) -> None:
        """Connect the port's device, which the runtime has made. Repeated when the port changes."""

    @abc.abstractmethod
    def unplug(self, port: Port) -> None:
        """Undo `plug`, however far it got. The device is gone by now."""

    def drifted(self, ports: Sequence[Port]) -> Iterable[Port]:
        """The plugged ports among these that are no longer as `plug` left them."""
        return ()
