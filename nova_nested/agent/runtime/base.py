"""What a runtime does."""

import abc
import dataclasses
import socket
from collections.abc import Mapping, Sequence
from pathlib import Path

from nova_nested.agent.config import Config
from nova_nested.agent.errors import AgentError
from nova_nested.agent.runtime import execution
from nova_nested.agent.runtime.healthcheck import Check
from nova_nested.agent.state.server import Places, ServerRecord
from nova_nested.common.process import Process
from nova_nested.protocol import messages
from nova_nested.protocol.features import Feature


@dataclasses.dataclass(frozen=True)
class Prepared:
    """A guest's process that is ready to run."""

    process: Process
    # A descriptor for the caller to read, and to close.
    console: int


@dataclasses.dataclass(frozen=True)
class Ending:
    """How a guest has ended by itself. With neither, it has switched itself off."""

    is_reboot: bool = False
    exit: messages.Exit | None = None


class Runtime(abc.ABC):
    """A plugin that runs one kind of guest."""

    def __init__(self, config: Config) -> None:
        self.config = config

    @abc.abstractmethod
    def problems(self) -> list[str]:
        """What keeps this runtime from working here, each with its remedy."""

    def features(self) -> dict[Feature, list[str]]:
        """The problems of each feature. Ask only a runtime that has no problems of its own."""
        return {}

    def shortcomings(self) -> list[str]:
        """What works less well here, for the host's owner. Ask only a runtime without problems."""
        return []

    @abc.abstractmethod
    def import_image(self, request: messages.ReceiveImage, sent: Path, usable: Path) -> None:
        """Turn the bytes from Glance into the file that servers share."""

    @abc.abstractmethod
    def create(self, server: ServerRecord, places: Places) -> None:
        """Make the server's disk. Its images and its config drive folder are in place."""

    def resize(self, server: ServerRecord, places: Places) -> None:
        """Do as `create` does, with the disks of the server's former self, which are linked."""
        raise AgentError("This runtime cannot resize a server on its host.")

    def confirm_resize(self, server: ServerRecord, places: Places, is_running: bool) -> None:
        """Free what `resize` has kept in the root disk for a revert."""
        return

    def revert_resize(self, former: Places, first_id: int, disk_bytes: int) -> None:
        """Undo `resize`, however far it got, given the former IDs and the root file's size."""
        return

    @abc.abstractmethod
    def prepare(self, server: ServerRecord, places: Places) -> Prepared:
        """Make the process and its ports' devices, but let nothing of the guest run."""

    @abc.abstractmethod
    def run(self, places: Places) -> None:
        """Let the prepared guest run."""

    @abc.abstractmethod
    def add_port(self, places: Places, process: Process, port: messages.Port) -> None:
        """Give a running guest the port's interface, and make its device on the host."""

    @abc.abstractmethod
    def remove_port(self, places: Places, port: messages.Port) -> None:
        """Take a port from the guest. The caller deletes the device afterwards."""

    def add_routes(
        self, process: Process, port: messages.Port, routes: Sequence[messages.Route]
    ) -> None:
        """Give a running guest more routes on a port that it has, unless it sets its own."""
        return

    def shape_port(self, places: Places, port: messages.Port) -> None:
        """Apply the limits that depend on how the port has been plugged."""
        return

    def repair_port(self, places: Places, port: messages.Port) -> None:
        """Put back the flavor's limits on a port, if another program has removed them."""
        return

    def mute_port(self, port: messages.Port, is_muted: bool) -> None:
        """Silence the port of a guest that would still answer while it is paused."""
        return

    def check_volumes(self, spec: messages.ServerSpec) -> None:
        """Raise if the server may not have its volumes here."""
        if spec.volumes:
            raise AgentError("This runtime has no volumes. Use a container or a VM.")

    def add_volume(
        self, server: ServerRecord, places: Places, process: Process, volume: messages.Volume
    ) -> None:
        """Give a running guest a volume whose socket is open. `prepare` does so at a start."""
        raise NotImplementedError

    def remove_volume(self, places: Places, process: Process, volume: messages.Volume) -> None:
        """Undo `add_volume`, however far it got. Raise if the guest does not let go."""
        raise NotImplementedError

    def has_volume(self, places: Places, volume: messages.Volume) -> bool:
        """Whether the guest has the volume. It may give it up long after a failed detach."""
        return True

    def extend_volume(self, places: Places, volume: messages.Volume, size: int) -> None:
        """Show a running guest the new size."""
        raise NotImplementedError

    def flush_volumes(self, places: Places) -> None:  # noqa: B027
        """Write out what the host's own kernel holds for a guest's volumes."""

    @abc.abstractmethod
    def ask_to_shut_down(self, places: Places, process: Process) -> None: ...

    def ending(self, places: Places) -> Ending | None:
        """How the guest's process ended, or None if unknown. Call this before `clean_up`."""
        return None

    def refresh(self, running: Mapping[str, Process]) -> None:  # noqa: B027
        """Mend what guests take from the host. Called every few seconds, with every runtime's."""

    def execute(self, places: Places, command: execution.Command) -> execution.Running:
        """Start another process in a running guest."""
        raise AgentError("Only a container can run a command. Use ssh or the serial console.")

    def healthcheck(self, server: ServerRecord) -> Check | None:
        """The check of a guest that has been prepared, if it has one. `execute` runs it."""
        return None

    def quiesce(self, places: Places, frozen: bool) -> None:
        """Have a running guest write out its filesystems and leave them alone, or go on."""
        raise AgentError("This runtime cannot quiesce a guest. Stop the server instead.")

    def set_password(self, places: Places, user: str, password: str) -> None:
        raise AgentError(
            "Only a VM has a guest agent. Change a container's password with a command in the "
            "container."
        )

    def show_display(self, places: Places, client: socket.socket) -> None:
        """Speak VNC on a copy of the socket."""
        raise AgentError("Only a VM has a display. Use the serial console.")

    @abc.abstractmethod
    def pause(self, places: Places) -> None: ...

    @abc.abstractmethod
    def unpause(self, places: Places) -> None: ...

    def save_memory(self, server: ServerRecord, places: Places) -> bool:
        """Write a paused guest's memory for `prepare` to load. False if this runtime cannot."""
        return False

    @abc.abstractmethod
    def flush(self, process: Process) -> None:
        """Get all that a paused guest has written into its disk's file."""

    @abc.abstractmethod
    def export(self, server: ServerRecord, places: Places, disk: Path, image: Path) -> None:
        """Make an image that stands alone, of the server as it is with `disk` as its disk."""

    @abc.abstractmethod
    def consumption(self, places: Places, process: Process) -> tuple[int, int]:
        """Nanoseconds of CPU so far, and bytes of memory now."""

    @abc.abstractmethod
    def let_die(self, places: Places, may_drop: bool) -> None:
        """Remove whatever could keep the killed process from dying.

        Raises VolumeStalled if that is data which a volume has yet to take, unless `may_drop`.
        """

    @abc.abstractmethod
    def clean_up(self, places: Places, may_drop: bool = True) -> None:
        """Undo `prepare`, however far it got. It treats unwritten data as `let_die` does."""
