"""The files of the direct paths, which the agent and the peering process share."""

import dataclasses
from pathlib import Path

import msgspec

from nova_nested.agent.config import Config
from nova_nested.agent.state import stored
from nova_nested.protocol import messages
from nova_nested.protocol.peers import Peer


class Table(stored.Stored, frozen=True, kw_only=True):
    """The last table from the cloud. It outlasts a reboot."""

    networks: tuple[messages.DirectNetwork, ...] = ()
    peers: tuple[Peer, ...] = ()


class Applied(Table, frozen=True, kw_only=True):
    """The part of the table that the switches have in force."""

    # By port ID, the indexes that its devices had. Other indexes mean that one was made anew.
    devices: dict[str, tuple[int, ...]] = msgspec.field(default_factory=dict)
    # By network ID, when its switch last failed, on the clock that starts at boot.
    failed_at: dict[str, float] = msgspec.field(default_factory=dict)


class Connected(stored.Stored, frozen=True, kw_only=True):
    """The peers to which the peering process has a stream."""

    host_ids: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class Files:
    """The paths of those files."""

    config: Config

    @property
    def table(self) -> Path:
        return self.config.state_dir / "direct-paths.json"

    @property
    def folder(self) -> Path:
        return self.config.run_dir / "direct"

    @property
    def applied(self) -> Path:
        return self.folder / "applied.json"

    @property
    def connected(self) -> Path:
        return self.folder / "connected.json"

    @property
    def process(self) -> Path:
        return self.folder / "process"

    @property
    def lock(self) -> Path:
        return self.folder / "lock"

    @property
    def switches(self) -> Path:
        """Has the namespace of each network's switch, under the network's ID."""
        return self.folder / "switches"

    @property
    def relayed(self) -> Path:
        """Has a marker, PORT.REASON, for each port that the host keeps on the relay."""
        return self.folder / "relayed"
