"""What an attachment does."""

import abc

from nova_nested.agent.config import Config
from nova_nested.protocol.messages import Port


def device_name(port: Port) -> str:
    """The host's end of a port, in the 15 characters that Linux allows."""
    return "nn" + port.id.replace("-", "")[:13]


class Attachment(abc.ABC):
    def __init__(self, config: Config) -> None:
        self.config = config

    @abc.abstractmethod
    def plug(self, port: Port) -> None:
        """Connect the port's device, which the runtime has made, and bring it up."""
