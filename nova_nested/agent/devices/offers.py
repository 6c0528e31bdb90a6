"""The devices that agent.conf offers, as they are on the machine now."""

import dataclasses
import itertools
from collections.abc import Iterable, Set

from nova_nested.agent.config import Config
from nova_nested.agent.device_config import DeviceConfig
from nova_nested.agent.devices import kinds
from nova_nested.agent.devices.base import Kind
from nova_nested.agent.devices.edits import ContainerKind, Edits
from nova_nested.agent.errors import AgentError
from nova_nested.agent.system import background


@dataclasses.dataclass(frozen=True)
class State:
    """What an offered device is made of, or why no server can have it."""

    parts: frozenset[str] = frozenset()
    problem: str | None = None


class Offers:
    """Asks each kind about its devices, so that one's trouble leaves the others alone."""

    def __init__(self, config: Config) -> None:
        self.devices = config.devices
        self.kinds: dict[str, Kind] = {each.name: each(config) for each in kinds.ALL}

    def find(self, device_id: str) -> DeviceConfig:
        if device := self.devices.get(device_id):
            return device
        raise AgentError(
            f"The host does not offer the device {device_id}. Have its owner name it in "
            "agent.conf, or move the server to another host."
        )

    def survey(self) -> dict[str, State]:
        """Look at each device. Two that overlap are both unusable, since either may be wrong."""
        states = {each.id: self._state(each) for each in self.devices.values()}
        for one, other in itertools.permutations(states, 2):
            if common := states[one].parts & states[other].parts:
                problem = (
                    f"It has {min(common)} in common with the device {other}. "
                    "Offer only one of the two in agent.conf."
                )
                states[one] = State(states[one].parts, problem)
        return states

    def reserve(self, device_ids: Iterable[str], in_use: Set[str]) -> None:
        """Take just these devices from the host, and leave the parts in use as they are."""
        wanted = [self.devices[each] for each in device_ids]
        for name, kind in self.kinds.items():
            with background.logged(f"reserve the {name} devices"):
                kind.reserve([each for each in wanted if each.kind == name], in_use)

    def edits(self, device_ids: Iterable[str]) -> Edits:
        """What a container needs for these devices."""
        wanted, made = [self.find(each) for each in device_ids], Edits()
        for name, kind in self.kinds.items():
            own = [each for each in wanted if each.kind == name]
            if own and isinstance(kind, ContainerKind):
                made += kind.edits(own)
        return made

    def _state(self, device: DeviceConfig) -> State:
        try:
            return State(self.kinds[device.kind].parts(device))
        except (AgentError, OSError) as error:
            return State(problem=str(error))
