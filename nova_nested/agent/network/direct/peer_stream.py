"""One stream to a peer, in the format of a tunnel. The peer may be hostile.

A frame is labelled with its network's ID, and goes to that peer's tap on the network's switch. Each
host names the ports, of either host, whose frames it takes. A frame goes directly only when the
other host has named both of its ports, so none is lost because one host's table is the newer.
"""

import contextlib
import socket
import time
import uuid
from collections.abc import Sequence

from nova_nested.agent.network.direct import state
from nova_nested.agent.network.direct.gates import Gates
from nova_nested.agent.network.direct.switch import Switch
from nova_nested.agent.system import background
from nova_nested.protocol.messages import MAX_DIRECT_PORTS, DirectNetwork
from nova_nested.protocol.peers import Peer
from nova_nested.protocol.tunnel_frames import Kind
from nova_nested.tunnel.tunnel_end import TunnelEnd

# However often a peer changes its mind, the switches are changed no more often than this.
_REST_SECONDS = 0.2


class PeerStream:
    """Copies frames between a peer's stream and its taps, and opens the gates to it."""

    def __init__(self, files: state.Files, gates: Gates, peer: Peer, stream: socket.socket) -> None:
        self._files, self._gates, self._host_id = files, gates, peer.host_id
        self._end = TunnelEnd(stream, self._note)
        # The ports that we have named to the peer, and that it has named to us.
        self._named: set[bytes] = set()
        self._heard: set[bytes] = set()
        # By label: the network, and the MACs for which its gate is open.
        self._open: dict[bytes, tuple[DirectNetwork, frozenset[str]]] = {}
        self._is_stale = self._is_shown = False
        self._due_at = 0.0

    def carry(self, networks: Sequence[DirectNetwork], until: socket.socket) -> None:
        """Carry these networks' frames until that socket is readable. OSError ends the stream."""
        wanted, self._is_stale = {_label(each.id): each for each in networks}, True
        while True:
            # The end lets go of a tap whose device is deleted.
            is_stale = self._is_stale or len(self._end.taps) != len(wanted)
            if is_stale and time.monotonic() >= self._due_at:
                self._is_stale = False
                self._follow(wanted)
                self._due_at = time.monotonic() + _REST_SECONDS
            if self._end.step(_REST_SECONDS if is_stale else 60, until):
                return

    def close(self) -> None:
        for network, _ in self._open.values():
            with background.logged(f"close a direct path of network {network.id}"):
                self._gates.set(network, self._host_id, frozenset())
        self._end.close()
        if self._is_shown:
            self._gates.show(self._host_id, False)

    def _note(self, kind: int, port: bytes) -> None:
        if kind == Kind.ADD:
            self._heard.add(port)
        elif kind == Kind.REMOVE:
            self._heard.discard(port)
        if len(self._heard) > MAX_DIRECT_PORTS:
            raise ConnectionAbortedError(f"it named more than {MAX_DIRECT_PORTS} ports")
        self._is_stale = True

    def _follow(self, wanted: dict[bytes, DirectNetwork]) -> None:
        for label in self._end.taps.keys() - wanted.keys():
            self._end.remove(label)
        # A new tap may be on a new switch, whose gates are closed.
        fresh = {
            label for label in wanted.keys() - self._end.taps.keys() if self._add(wanted[label])
        }
        for label in self._open.keys() - self._end.taps.keys():
            self._gates.set(self._open.pop(label)[0], self._host_id, frozenset())
        named: set[bytes] = set()
        for label in self._end.taps:
            network = wanted[label]
            ours = (each for each in network.ports if each.host_id in (None, self._host_id))
            macs = {_label(each.id): each.mac for each in ours}
            named |= macs.keys()
            accepted = frozenset(macs[each] for each in macs.keys() & self._heard)
            before, self._open[label] = self._open.get(label), (network, accepted)
            if accepted != (before[1] if before else frozenset()) or (before and label in fresh):
                self._gates.set(network, self._host_id, accepted)
        for kind, ports in ((Kind.REMOVE, self._named - named), (Kind.ADD, named - self._named)):
            for each in ports:
                self._end.notify(kind, each)
        self._named = named
        if self._is_shown != (is_open := any(macs for _, macs in self._open.values())):
            self._gates.show(self._host_id, is_open)
            self._is_shown = is_open

    def _add(self, network: DirectNetwork) -> bool:
        with contextlib.suppress(OSError):
            descriptor = Switch(self._files, network.id).open_tap(self._host_id)
            self._end.add(_label(network.id), descriptor)
            return True
        return False


def _label(an_id: str) -> bytes:
    return uuid.UUID(an_id).bytes
