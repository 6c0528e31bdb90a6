"""A host's report, as the rest of the worker may see it."""

from collections.abc import Collection

from msgspec.structs import replace

from nova_nested.db import records
from nova_nested.protocol import messages
from nova_nested.protocol.health import Health
from nova_nested.protocol.report import Report
from nova_nested.sandbox import claims

_NOTHING = Report("none", "none", messages.Size(0, 0, 0), (), False, {})


class HostReport:
    """Answers only about servers that the caller names, since a host can report any ID.

    The caller has those from Nova. The one list, `unplaced`, goes to `evidence` to be judged.
    """

    def __init__(self, report: Report = _NOTHING) -> None:
        self._report = report
        # Opaque to callers: all of the report that is not about servers.
        self.machine: object = _machine(report)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, HostReport) and self._report == other._report

    @property
    def is_empty(self) -> bool:
        """Whether the host has said that it has no disk of any server."""
        report = self._report
        return report is not _NOTHING and not report.servers and not report.aside

    def power_of(self, server_id: str) -> messages.Power | None:
        return self._report.servers.get(server_id)

    def exit_of(self, server_id: str) -> messages.Exit | None:
        return self._report.exits.get(server_id)

    def health_of(self, server_id: str) -> Health | None:
        return self._report.health.get(server_id)

    def is_disposable(self, server_id: str) -> bool | None:
        """Whether a container has nothing to keep on its local disk. None if that is not said."""
        return self._report.disposable.get(server_id)

    def has(self, server_id: str) -> bool:
        return server_id in self._report.servers

    def is_running(self, server_id: str) -> bool:
        return self.power_of(server_id) in (messages.Power.RUNNING, messages.Power.PAUSED)

    def has_old_disk(self, server_id: str) -> bool:
        """Whether the host has a disk of the server that was set aside in a move."""
        return server_id in self._report.aside

    def has_lost_record(self, server_id: str) -> bool:
        return server_id in self._report.damaged

    def has_publisher_besides(self, project_id: str) -> bool:
        """Whether a server of another project publishes ports on the host."""
        return any(each != project_id for each in self._report.publishers)

    def is_sole_publisher(self, project_id: str | None) -> bool:
        return self._report.sole_publisher == project_id

    def devices_held_besides(self, server_id: str) -> set[str]:
        """The IDs of the devices that the host would refuse this server, since another has them."""
        return {each.id for each in self._report.devices if each.server_id not in (None, server_id)}

    def unplaced(self, placed: Collection[str]) -> set[str]:
        """The servers whose disks the host says it has, though Nova does not place them there."""
        return {*self._report.servers}.difference(placed) | {*self._report.aside}

    def facts(self, room: messages.Size) -> records.Facts:
        """What is believed of the machine."""
        return claims.facts(self._report, room)

    def is_news_since(self, earlier: "HostReport") -> bool:
        """Whether a change is rate limited. A host may always close itself for lack of room."""
        closed = _machine(replace(earlier._report, disk_pressure=True))  # noqa: SLF001
        return self.machine not in (earlier.machine, closed)


def _machine(report: Report) -> Report:
    # Who has a device changes the inventory only if that device is missing.
    devices = tuple(replace(e, server_id=None) if e.problem is None else e for e in report.devices)
    report = replace(report, publishers=(), sole_publisher=None, devices=devices)
    return replace(report, servers={}, aside=(), damaged=(), exits={}, health={}, disposable={})
