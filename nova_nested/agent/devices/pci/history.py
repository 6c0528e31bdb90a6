"""What the agent has seen of each offered PCI device, which it remembers through a reboot."""

from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from nova_nested.agent.config import Config
from nova_nested.agent.device_config import DeviceConfig
from nova_nested.agent.state import stored


class Seen(msgspec.Struct, frozen=True, kw_only=True):
    """One section of agent.conf, since it last changed its addresses."""

    # By address: the numbers of the vendor and the device that were first found there.
    ids: dict[str, str] = {}
    # The host has used it since the agent last took it.
    was_needed: bool = False
    was_taken: bool = False


class _File(stored.Stored, frozen=True, kw_only=True):
    """The stored history, by device ID."""

    devices: dict[str, Seen]


class History:
    """Reads and changes the stored history."""

    def __init__(self, config: Config) -> None:
        self._file = config.state_dir / "pci.json"

    def of(self, device: DeviceConfig) -> Seen:
        seen = self._read().get(device.id, Seen())
        return seen if seen.ids.keys() == set(device.names) else Seen()

    def note(self, device: DeviceConfig, **changes: object) -> None:
        self._write(self._read() | {device.id: replace(self.of(device), **changes)})

    def keep_only(self, devices: Iterable[DeviceConfig]) -> None:
        if ids := {each.id for each in devices}:
            self._write({key: seen for key, seen in self._read().items() if key in ids})
        else:
            self._file.unlink(missing_ok=True)

    def _read(self) -> dict[str, Seen]:
        return found.devices if (found := stored.read(self._file, _File)) else {}

    def _write(self, devices: dict[str, Seen]) -> None:
        if devices != self._read():
            stored.write(self._file, _File(devices=devices))
