"""What a container's user data sets."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from nova_nested.protocol.values import Address, Amount, Value

# A TCP or UDP port.
PortNumber = Annotated[int, Meta(ge=1, le=65535)]
# A duration in seconds.
Seconds = Annotated[float, Meta(ge=0)]
# A name for /etc/hosts.
HostName = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}\Z")]


class PublishedPort(Value, frozen=True):
    """A container's port that is open on its host's own addresses."""

    host_port: PortNumber
    container_port: PortNumber
    protocol: Literal["tcp", "udp"] = "tcp"


class Healthcheck(Value, frozen=True, omit_defaults=True):
    """A health check as Docker has it. An empty test or a zero keeps the image's value."""

    # The first word is `CMD`, `CMD-SHELL` or `NONE`.
    test: tuple[str, ...] = ()
    interval: Seconds = 0
    timeout: Seconds = 0
    retries: Amount = 0
    start_period: Seconds = 0
    start_interval: Seconds = 0


class ContainerConfig(Value, frozen=True, omit_defaults=True):
    """The settings that a container's user data overrides. Nil keeps the image's setting."""

    env: dict[str, str] = msgspec.field(default_factory=dict)
    entrypoint: tuple[str, ...] | None = None
    command: tuple[str, ...] | None = None
    workdir: str | None = None
    user: str | None = None
    restart: Literal["never", "on-failure", "always"] = "never"
    # Folders of local data, besides the folders that the image declares.
    volumes: tuple[str, ...] = ()
    ports: tuple[PublishedPort, ...] = ()
    extra_hosts: dict[HostName, tuple[Address, ...]] = msgspec.field(default_factory=dict)
    healthcheck: Healthcheck | None = None
