"""Keeping the host's switches and its peering process in step with the table and the ports.

All state is in files, under one lock, so any process that plugs a port may call. A switch that
cannot be made costs nothing but speed: its ports stay on the relay.
"""

import contextlib
import enum
import fcntl
import logging
import socket
import time
from collections.abc import Collection, Iterable, Iterator, Mapping

from msgspec.structs import replace

from nova_nested.agent.config import Config
from nova_nested.agent.errors import AgentError
from nova_nested.agent.network import devices
from nova_nested.agent.network.direct import peering, state, tickle
from nova_nested.agent.network.direct.switch import Switch
from nova_nested.agent.state import stored
from nova_nested.agent.system import background
from nova_nested.common import files
from nova_nested.protocol import messages
from nova_nested.protocol.messages import DirectNetwork, DirectPort

LOG = logging.getLogger(__name__)

_RETRY_SECONDS = 60


class Reason(enum.StrEnum):
    """Why the host keeps one of its ports on the relay, whatever the table says."""

    # Peers would learn too late that the VM runs elsewhere. The cloud's path follows at once.
    MIGRATING = "migrating"
    # A flavor's limit on what a VM sends is on its tap.
    LIMITED = "limited"


class DirectPaths:
    """The direct paths of this host."""

    def __init__(self, config: Config) -> None:
        self._files = state.Files(config)

    def set_table(self, request: messages.SetDirectPaths) -> None:
        """Keep the cloud's table, and put it in force."""
        table = state.Table(networks=request.networks, peers=request.peers)
        with self._locked():
            try:
                if not table.networks:
                    self._files.table.unlink(missing_ok=True)
                elif table != self._table():
                    stored.write(self._files.table, table)
            except OSError:
                # The old one may allow what is revoked. Until the next try, all takes the relay.
                self._files.table.unlink(missing_ok=True)
                raise
            finally:
                self._reconcile()

    def forget(self) -> None:
        self.set_table(messages.SetDirectPaths())

    def follow_ports(self, is_thorough: bool = False) -> None:
        """Follow ports that have come or gone. `is_thorough` trusts nothing that is in force."""
        if self._files.table.exists() or self._files.applied.exists():
            with background.logged("update the direct paths"), self._locked():
                self._reconcile(is_thorough)

    def watch_process(self) -> None:
        if peering.has_died(self._files):
            LOG.warning("The peering process has ended. Starting it again")
            self.follow_ports()

    def keep_on_relay(self, port_ids: Iterable[str], reason: Reason) -> None:
        with self._locked():
            self._files.relayed.mkdir(exist_ok=True)
            for each in port_ids:
                (self._files.relayed / f"{each}.{reason}").touch()
        self.follow_ports()

    def release(self, port_ids: Iterable[str], reasons: Collection[Reason] = tuple(Reason)) -> None:
        """Undo `keep_on_relay`."""
        for each in port_ids:
            for reason in reasons:
                (self._files.relayed / f"{each}.{reason}").unlink(missing_ok=True)
        self.follow_ports()

    def connected_peers(self) -> tuple[str, ...]:
        return peering.connected(self._files)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        self._files.folder.mkdir(0o700, exist_ok=True)
        with files.open_lock(self._files.lock) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _table(self) -> state.Table:
        """A damaged table counts as empty."""
        with background.logged("read the table of direct paths"):
            return stored.read(self._files.table, state.Table) or state.Table()
        return state.Table()

    def _reconcile(self, is_thorough: bool = False) -> None:
        table, last = self._table(), state.Applied()
        with contextlib.suppress(AgentError):
            last = stored.read(self._files.applied, state.Applied) or last
        failed_at = {
            k: at for k, at in last.failed_at.items() if time.monotonic() < at + _RETRY_SECONDS
        }
        before = {each.id: each for each in last.networks}
        relayed = {each.stem for each in self._files.relayed.glob("*")}
        # Read once, so that a port which is plugged anew meanwhile is not taken for attached.
        now = {port.id: _indexes(port.id) for each in table.networks for port in each.ports}
        intact = () if is_thorough else {k for k in now if now[k] == last.devices.get(k)}
        usable = filter(None, (_usable(each, now, relayed) for each in table.networks))
        wanted = {each.id: each for each in usable if each.id not in failed_at}
        # First, since a port may have the same device's name on another switch.
        for key in {*before, *(each.name for each in self._files.switches.glob("*"))} - {*wanted}:
            self._take_down(key, before.get(key))
        for key, network in list(wanted.items()):
            try:
                self._put_up(network, before.get(key), intact)
            except (AgentError, OSError) as error:
                LOG.error("Network %s has no direct paths, and uses the cloud: %s", key, error)
                failed_at[key] = time.monotonic()
                self._take_down(key, before.get(key))
                del wanted[key]
        ports = [port for each in wanted.values() for port in each.ports]
        hosts = {each.host_id for each in ports}
        applied = state.Applied(
            networks=tuple(wanted.values()),
            peers=tuple(each for each in table.peers if each.host_id in hosts),
            devices={p.id: now[p.id][:2] + _indexes(p.id)[2:] for p in ports if not p.host_id},
            failed_at=failed_at,
        )
        if applied == state.Applied():
            self._files.applied.unlink(missing_ok=True)
        elif applied != last:
            stored.write(self._files.applied, applied)
        peering.tend(self._files, applied, has_changed=applied != last)

    def _put_up(
        self,
        network: DirectNetwork,
        before: DirectNetwork | None,
        unchanged: Collection[str],
    ) -> None:
        own = {each.id: each.mac for each in network.ports if not each.host_id}
        macs = {each.id: each.mac for each in before.ports} if before else {}
        intact = {i for i in own if i in unchanged and macs.get(i) == own[i]}
        if network != before or intact != own.keys():
            (switch := Switch(self._files, network.id)).apply(network, before, intact)
            if before:
                tickle.clients(switch, before, _places(before).keys() - _kept(before, network))

    def _take_down(self, network_id: str, before: DirectNetwork | None) -> None:
        (switch := Switch(self._files, network_id)).disconnect(before)
        if before:
            tickle.clients(switch, before, _places(before))
        switch.remove()


def _usable(
    network: DirectNetwork, indexes: Mapping[str, tuple[int, ...]], relayed: Collection[str]
) -> DirectNetwork | None:
    """The network's ports that can use a direct path now. None if none of them is here."""

    def is_usable(port: DirectPort) -> bool:
        own, carrier, _ = indexes[port.id]
        # A port that has just come here is no longer its peer's, whatever the table says.
        return not carrier if port.host_id else bool(own and carrier and port.id not in relayed)

    ports = tuple(filter(is_usable, network.ports))
    is_of_use = len(ports) > 1 and any(not each.host_id for each in ports)
    return replace(network, ports=ports) if is_of_use else None


def _places(network: DirectNetwork) -> dict[str, str | None]:
    return {each.mac: each.host_id for each in network.ports}


def _kept(before: DirectNetwork, network: DirectNetwork) -> set[str]:
    """The MACs that are still on the same host."""
    return {mac for mac, _ in _places(before).items() & _places(network).items()}


def _indexes(port_id: str) -> tuple[int, ...]:
    """Of a port's device, its tap, and its veth to the switch. 0 for one that is not up."""
    return tuple(map(_index, (*devices.spliced_names(port_id), devices.switch_name_of(port_id))))


def _index(name: str) -> int:
    with contextlib.suppress(OSError):
        return socket.if_nametoindex(name) if devices.is_up(name) else 0
    return 0
