"""What a container has to be given so that it can use a device."""

import abc
import dataclasses
import os
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from nova_nested.agent.device_config import DeviceConfig
from nova_nested.agent.devices.base import Kind
from nova_nested.agent.errors import AgentError


class Numbers(NamedTuple):
    """How the kernel knows a device, whatever its nodes are called."""

    type: Literal["b", "c"]
    major: int
    minor: int

    def __str__(self) -> str:
        """Its name below /sys/dev, and the one that udev links below /dev."""
        return f"{'block' if self.type == 'b' else 'char'}/{self.major}:{self.minor}"


@dataclasses.dataclass(frozen=True)
class Node:
    """A device node in a container."""

    path: str
    host_path: str
    numbers: Numbers
    # Any of r, w and m.
    access: str = "rw"


@dataclasses.dataclass(frozen=True)
class Mount:
    """A mount in a container. With no filesystem, it shows a file or a folder of the host."""

    path: str
    source: str
    options: tuple[str, ...] = ()
    filesystem: str | None = None


@dataclasses.dataclass(frozen=True)
class Hook:
    """A program that the OCI runtime runs at one stage of a container's life."""

    stage: str
    path: str
    args: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    timeout: int | None = None


@dataclasses.dataclass(frozen=True)
class Edits:
    """All that some devices add to a container."""

    nodes: tuple[Node, ...] = ()
    mounts: tuple[Mount, ...] = ()
    hooks: tuple[Hook, ...] = ()
    env: tuple[str, ...] = ()
    gids: tuple[int, ...] = ()

    def __add__(self, other: "Edits") -> "Edits":
        return Edits(
            nodes=self.nodes + other.nodes,
            mounts=self.mounts + other.mounts,
            hooks=self.hooks + other.hooks,
            env=self.env + other.env,
            gids=self.gids + other.gids,
        )


class ContainerKind(Kind):
    """A kind of device that containers use."""

    runtime = "container"

    @abc.abstractmethod
    def edits(self, devices: Sequence[DeviceConfig]) -> Edits:
        """What one container needs for all these devices. Raises as `parts` does."""


def numbers_at(path: str) -> Numbers | None:
    """The device of one of the host's nodes, or None if nothing is there."""
    try:
        status = Path(path).stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    if not stat.S_ISCHR(status.st_mode) and not stat.S_ISBLK(status.st_mode):
        raise AgentError(f"{path} is not a device node. Name a device node instead.")
    major, minor = os.major(status.st_rdev), os.minor(status.st_rdev)
    return Numbers("b" if stat.S_ISBLK(status.st_mode) else "c", major, minor)


def vanished(path: str) -> AgentError:
    return AgentError(f"The host has no {path}. Plug the device in, or load its driver.")
