"""Which frames the switches may send to each peer, and which peers are connected."""

import threading
from collections.abc import Collection

from nova_nested.agent.network.direct import state, tickle
from nova_nested.agent.network.direct.switch import Switch
from nova_nested.agent.state import stored
from nova_nested.agent.system import netns
from nova_nested.protocol.messages import DirectNetwork


class Gates:
    """What the threads of all the peers' paths share."""

    def __init__(self, files: state.Files) -> None:
        self._files, self._lock = files, threading.Lock()
        # By network ID and then by host ID, the MACs that a peer has accepted.
        self._accepted: dict[str, dict[str, Collection[str]]] = {}
        self._connected: set[str] = set()

    def set(self, network: DirectNetwork, host_id: str, macs: frozenset[str]) -> None:
        """Have the frames between these MACs go to the peer, and its others through the cloud."""
        switch = Switch(self._files, network.id)
        with self._lock:
            accepted = self._accepted.setdefault(network.id, {})
            before, accepted[host_id] = accepted.get(host_id, ()), macs
            if not macs:
                del accepted[host_id]
            if not netns.exists(switch.namespace):
                return
            switch.accept(accepted)
        tickle.clients(switch, network, {each for each in before if each not in macs})

    def show(self, host_id: str, is_connected: bool) -> None:
        with self._lock:
            (self._connected.add if is_connected else self._connected.discard)(host_id)
            connected = state.Connected(host_ids=tuple(sorted(self._connected)))
            stored.write(self._files.connected, connected)
