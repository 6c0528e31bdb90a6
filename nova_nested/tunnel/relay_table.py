"""Which relay carries each host's frames, and which taps it has."""

import dataclasses
import threading
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import msgspec
import prometheus_client

from nova_nested.common import files
from nova_nested.tunnel.relays import Relay, end_inherited
from nova_nested.wiring.tunnel_rpc import StreamOrder

_PORTS = prometheus_client.Gauge("nested_tunnel_ports", "Ports that have a tap here")
_STREAMS = prometheus_client.Gauge("nested_tunnel_streams", "Hosts that have a stream here")


class Note(msgspec.Struct, frozen=True):
    """What the next service needs to replace a relay."""

    order: StreamOrder
    pid: int


@dataclasses.dataclass(frozen=True)
class _Tap:
    """A port's tap, and the one host that gets its frames."""

    host_id: str
    descriptor: int


class RelayTable:
    """One relay of a host has its taps. One with a newer ticket gets them when its stream works."""

    def __init__(self, options: Any) -> None:
        self._options, self._folder = options, Path(options.state_dir, "relays")
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        self._lock = threading.Lock()
        self._taps: dict[str, _Tap] = {}
        # By host ID. A relay that has ended stays while its order may be needed.
        self._relays: dict[str, Relay] = {}
        self._successors: dict[str, Relay] = {}
        self.is_suspended = False
        _PORTS.set_function(lambda: len(self._taps))
        _STREAMS.set_function(lambda: sum(e.is_joined for e in list(self._relays.values())))

    def holders(self) -> dict[str, str]:
        """The ID of the host that has each port."""
        with self._lock:
            return {port_id: tap.host_id for port_id, tap in self._taps.items()}

    def orders(self) -> list[StreamOrder]:
        with self._lock:
            return [each.order for each in (*self._relays.values(), *self._successors.values())]

    def give(self, port_id: str, host_id: str, descriptor: int) -> None:
        """Give a port to a host. The descriptor stays the caller's, and open until `take`."""
        with self._lock:
            if self._taps.get(port_id) != (tap := _Tap(host_id, descriptor)):
                self._take(port_id)
                self._taps[port_id] = tap
                if relay := self._relays.get(host_id):
                    relay.add(port_id, descriptor)

    def take(self, port_id: str) -> None:
        with self._lock:
            self._take(port_id)

    def connect(self, order: StreamOrder) -> None:
        """Have a relay dial on this order. The host's present stream goes on until that works."""
        with self._lock:
            if self.is_suspended:
                return
            present, successor = (e.get(order.host_id) for e in (self._relays, self._successors))
            for each in (present, successor):
                if each and each.is_running and each.order.ticket == order.ticket:
                    each.dial(order)
                    return
            self._end_successor(order.host_id)
            if present and present.is_running and _is_same_key(present.order, order):
                self._successors[order.host_id] = self._start(order)
            else:
                self._install(self._start(order))

    def end(self, order: StreamOrder) -> None:
        """End the relay that has this order, for good."""
        with self._lock:
            if (each := self._successors.get(order.host_id)) and each.order == order:
                self._end_successor(order.host_id)
            if (each := self._relays.get(order.host_id)) and each.order == order:
                self._forget(order.host_id)

    def tend(self, with_ports: Collection[str]) -> None:
        """Start the relays of these hosts again if they have ended, and forget those of others."""
        with self._lock:
            self._successors = {i: e for i, e in self._successors.items() if e.is_running}
            for host_id, relay in list(self._relays.items()):
                if relay.is_running:
                    relay.ask_for_status()
                elif host_id not in with_ports:
                    self._forget(host_id)
                elif not self.is_suspended:
                    self._install(self._start(relay.order))

    def suspend(self, is_suspended: bool) -> None:
        """Have no stream while suspended, which tells the workers to move the ports."""
        with self._lock:
            self.is_suspended = is_suspended
            for each in (*self._relays.values(), *self._successors.values()):
                if is_suspended:
                    each.end()

    def inherited(self) -> list[Note]:
        """The relays that an earlier service has left, which may still run."""
        return [msgspec.json.decode(f.read_bytes(), type=Note) for f in self._folder.glob("*.json")]

    def replace(self, note: Note, open_taps: Callable[[], Mapping[str, int]]) -> None:
        """Replace an inherited relay. Its taps can be opened only once it has ended."""
        order = note.order
        relay = Relay(order, self._options, self._promote)
        relay.wait_until_started()
        end_inherited(note.pid, order.host_id)
        opened = open_taps()
        with self._lock:
            self._taps |= {port_id: _Tap(order.host_id, each) for port_id, each in opened.items()}
            relay.dial(order)
            self._install(relay)

    def discard(self, note: Note) -> None:
        end_inherited(note.pid, note.order.host_id)
        self._file(note.order.host_id).unlink()

    def _start(self, order: StreamOrder) -> Relay:
        relay = Relay(order, self._options, self._promote)
        relay.dial(order)
        return relay

    def _promote(self, relay: Relay) -> None:
        with self._lock:
            if self._successors.get(relay.order.host_id) is relay:
                self._install(self._successors.pop(relay.order.host_id))

    def _install(self, relay: Relay) -> None:
        """The note comes first, since a relay that has a tap outlasts the service."""
        host_id = relay.order.host_id
        files.write_atomically(
            self._file(host_id), msgspec.json.encode(Note(relay.order, relay.pid))
        )
        if former := self._relays.get(host_id):
            former.end()
        self._relays[host_id] = relay
        for port_id, tap in self._taps.items():
            if _is_for(tap, host_id):
                relay.add(port_id, tap.descriptor)

    def _take(self, port_id: str) -> None:
        if (tap := self._taps.pop(port_id, None)) and (relay := self._relays.get(tap.host_id)):
            relay.remove(port_id)

    def _forget(self, host_id: str) -> None:
        self._relays.pop(host_id).end()
        self._file(host_id).unlink(missing_ok=True)

    def _end_successor(self, host_id: str) -> None:
        if successor := self._successors.pop(host_id, None):
            successor.end()

    def _file(self, host_id: str) -> Path:
        return self._folder / f"{host_id}.json"


def _is_for(tap: _Tap, host_id: str) -> bool:
    return tap.host_id == host_id


def _is_same_key(one: StreamOrder, other: StreamOrder) -> bool:
    return one.key_fingerprint == other.key_fingerprint
