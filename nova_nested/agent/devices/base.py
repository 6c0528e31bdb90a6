"""What a kind of device does."""

import abc
import dataclasses
from collections.abc import Sequence, Set
from typing import ClassVar, Literal

from nova_nested.agent.config import Config
from nova_nested.agent.device_config import DeviceConfig, KindName


@dataclasses.dataclass(frozen=True)
class Candidate:
    """A device that the host's owner could offer."""

    # As agent.conf would name it.
    names: tuple[str, ...]
    type: str
    # In any words, such as "NVIDIA A100". Empty if it is unknown.
    model: str = ""
    # Why it cannot be offered as things are, and what to do.
    problem: str | None = None


class Kind(abc.ABC):
    """One way to name devices in agent.conf, and to hand them to servers."""

    name: ClassVar[KindName]
    runtime: ClassVar[Literal["container", "vm"]]

    def __init__(self, config: Config) -> None:
        self.config = config

    @abc.abstractmethod
    def discover(self) -> list[Candidate]:
        """List the machine's devices of this kind. This changes nothing, and needs no root."""

    @abc.abstractmethod
    def parts(self, device: DeviceConfig) -> frozenset[str]:
        """Name what a server with this device has to itself, such as PCI addresses.

        Two devices that have a part in common are one. This changes nothing, and is called every
        few seconds. It raises AgentError, with the remedy, if no server can have the device now.
        """

    def reserve(self, offered: Sequence[DeviceConfig], in_use: Set[str]) -> None:  # noqa: B027
        """Take the offered devices from the host, and give back all others but the parts in use.

        The agent calls this as it starts and every few seconds, and with none when the host leaves.
        """
