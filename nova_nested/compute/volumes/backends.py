"""What a plugin that opens volumes does."""

import abc
import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from oslo_config import cfg
from stevedore import named

from nova_nested.common.exceptions import ConfigError, Unusable
from nova_nested.db import records


@dataclasses.dataclass(frozen=True)
class Opened:
    """How an export reaches a volume."""

    # QEMU's options. It must cache no write, since its client cannot tell that it was restarted.
    blockdev: Mapping[str, Any]
    # All that the export gets to see of this machine, besides its programs, by their place there.
    files: Mapping[str, Path] = dataclasses.field(default_factory=dict)
    devices: tuple[Path, ...] = ()
    needs_network: bool = False


class Backend(abc.ABC):
    """A plugin for some kinds of Cinder's connections. Every method is safe to repeat."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self.conf = conf

    @abc.abstractmethod
    def takes(self, driver_volume_type: str) -> bool: ...

    def check_machine(self) -> None:  # noqa: B027
        """Raise ConfigError if this machine lacks something that the back end needs."""

    def connector(self) -> dict[str, Any]:
        """What Cinder has to know of this machine."""
        return {}

    @abc.abstractmethod
    def connect(self, connection_info: Mapping[str, Any]) -> Opened: ...

    def paths(self, connection_info: Mapping[str, Any]) -> set[tuple[str, ...]]:
        """Name each way to the volume's device. Attachments with one in common share the device."""
        return set()

    def clients(self, connection_info: Mapping[str, Any]) -> list[records.StorageClient]:
        """Who has the volume open, where storage can shut one of them out."""
        return []

    def evict(self, client: records.StorageClient) -> None:
        """Have storage refuse one of `clients` for good, on whichever machine it runs."""
        raise NotImplementedError

    def extend(self, connection_info: Mapping[str, Any]) -> None:  # noqa: B027
        """Have this machine see the volume's new size."""

    def disconnect(self, connection_info: Mapping[str, Any]) -> None:  # noqa: B027
        """Remove the device, once its last export has ended. Raise if it may be left."""


class Backends:
    """The volume back ends that the operator has enabled."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        wanted = conf.volume.backends
        found: named.NamedExtensionManager[Any] = named.NamedExtensionManager(
            "nova_nested.volume_backends",
            wanted,
            invoke_on_load=True,
            invoke_args=(conf,),
            name_order=True,
        )
        if missing := set(wanted) - set(found.names()):
            raise ConfigError(f"Cannot load {min(missing)}. Check [volume] backends.")
        self._enabled: list[Any] = [each.obj for each in found]

    def __iter__(self) -> Iterator[Backend]:
        return iter(self._enabled)

    def __bool__(self) -> bool:
        return bool(self._enabled)

    def connector(self, host: str) -> dict[str, Any]:
        known = {name: v for each in self._enabled for name, v in each.connector().items()}
        return {"host": host, **known}

    def of(self, connection_info: Mapping[str, Any]) -> Backend:
        kind = str(connection_info.get("driver_volume_type"))
        for each in self._enabled:
            if each.takes(kind):
                backend: Backend = each
                return backend
        raise Unusable("Delegated hosts do not reach this volume's storage. Use another type.")
