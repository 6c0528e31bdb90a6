"""One server's place on the host."""

import dataclasses
import enum
from pathlib import Path
from typing import Self

from nova_nested.agent.config import IDS_OF_FIRST_RELEASE, Config
from nova_nested.agent.state import stored
from nova_nested.protocol import messages


class Migration(enum.StrEnum):
    """A VM that must not run here until the worker says so, since it may run on another host."""

    INCOMING = "incoming"
    SENT = "sent"


class ServerRecord(stored.Stored, frozen=True, kw_only=True):
    """What the agent stores about a server."""

    spec: messages.ServerSpec
    # The first of the user and group IDs that are this server's alone.
    first_id: int
    id_count: int = IDS_OF_FIRST_RELEASE
    start_on_boot: bool = False
    # What a server is whose process does not run the guest just now.
    resting: messages.Power | None = None
    rescue: messages.ServerSpec | None = None
    # A VM's saved memory fits only the devices that it was started with.
    has_disk_bridge: bool = False
    migration: Migration | None = None
    # How a stopped container had ended by itself, before Nova stopped it.
    last_exit: messages.Exit | None = None

    @property
    def devices(self) -> tuple[str, ...]:
        """The devices that it starts with. A rescue has none, so that it works without them."""
        return () if self.rescue else self.spec.devices

    def power(self, has_process: bool) -> messages.Power:
        if has_process and self.migration:
            return messages.Power.PAUSED
        if has_process:
            return self.resting or messages.Power.RUNNING
        return self.resting if self.resting is messages.Power.SUSPENDED else messages.Power.STOPPED


@dataclasses.dataclass(frozen=True)
class Places:
    """The paths of a server's files."""

    config: Config
    server_id: str
    is_rescue: bool = False
    is_former: bool = False

    @property
    def folder(self) -> Path:
        own = self.aside if self.is_former else self.config.state_dir / "servers" / self.server_id
        return own / "rescue" if self.is_rescue else own

    @property
    def original(self) -> Self:
        return dataclasses.replace(self, is_rescue=False)

    @property
    def rescue(self) -> Self:
        return dataclasses.replace(self, is_rescue=True)

    @property
    def former(self) -> Self:
        """The paths of the server's files that were set aside in a move."""
        return dataclasses.replace(self, is_former=True)

    @property
    def sharing(self) -> Path:
        """A note that exists while a resized server shares its former self's disks."""
        return self.folder / "sharing.json"

    @property
    def aside(self) -> Path:
        return self.config.state_dir / "aside" / self.server_id

    @property
    def run_folder(self) -> Path:
        return self.config.run_dir / "servers" / self.server_id

    @property
    def record(self) -> Path:
        return self.folder / "server.json"

    @property
    def unfinished(self) -> Path:
        """A marker that exists from the start of a create until its record is written."""
        return self.folder / "unfinished"

    @property
    def disk(self) -> Path:
        return self.folder / "disk"

    @property
    def config_drive(self) -> Path:
        return self.folder / "config-drive"

    @property
    def console_log(self) -> Path:
        return self.original.folder / "console.log"

    @property
    def keyboard(self) -> Path:
        return self.run_folder / "keyboard"

    @property
    def memory(self) -> Path:
        """The saved memory of a suspended VM."""
        return self.folder / "memory"

    @property
    def export(self) -> Path:
        return self.config.state_dir / "outgoing" / self.server_id

    @property
    def process(self) -> Path:
        return self.run_folder / "process"

    @property
    def exit_status(self) -> Path:
        return self.run_folder / "exit"

    @property
    def last_restart(self) -> Path:
        """The exit after which it was last started again. It outlasts the run folder."""
        return self.run_folder.with_suffix(".restart")

    @property
    def quiesced(self) -> Path:
        """A marker that exists while the guest's filesystems are frozen for a copy."""
        return self.run_folder / "quiesced"

    def local_disk(self, slot: int) -> Path:
        return self.original.folder / f"disk.{slot}"

    def image(self, image: messages.Image) -> Path:
        return self.folder / f"image.{image.format}"
