"""The peering process: it carries the switches' frames to and from peers, without the agent."""

import logging
import signal
import ssl
import sys
from pathlib import Path

from nova_nested.agent.config import Config
from nova_nested.agent.link import identity, peers
from nova_nested.agent.network.direct import peering, state
from nova_nested.agent.network.direct.gates import Gates
from nova_nested.agent.network.direct.peer_path import PeerPath
from nova_nested.agent.state import stored
from nova_nested.common import files
from nova_nested.protocol.peers import FRAMES_PORT, Peer

LOG = logging.getLogger(__name__)

# Between tries for a port that another program has, and looks for files that are gone.
_LOOK_SECONDS = 30


class Peering:
    """A path to each peer of the switches, and the listener for all of them."""

    def __init__(self, own_files: state.Files) -> None:
        self._files, self._gates = own_files, Gates(own_files)
        self._peers: tuple[Peer, ...] = ()
        self._paths: dict[str, PeerPath] = {}
        self._listener: peers.Listener | None = None
        self._has_warned = False

    def follow(self, applied: state.Applied) -> None:
        for host_id in self._paths.keys() - {each.host_id for each in applied.peers}:
            self._paths.pop(host_id).close()
        for peer in applied.peers:
            shared = [n for n in applied.networks if peer.host_id in {p.host_id for p in n.ports}]
            if path := self._paths.get(peer.host_id):
                path.update(peer, shared)
            else:
                self._paths[peer.host_id] = PeerPath(self._files, self._gates, peer, shared)
        self._peers = applied.peers
        self._listener = self._listener or self._listen()

    def _listen(self) -> peers.Listener | None:
        try:
            listening = peers.listen(FRAMES_PORT)
        except OSError as error:
            if not self._has_warned:
                LOG.warning(
                    "Cannot listen for other hosts on port %d, so direct paths open only from "
                    "this host: %s",
                    FRAMES_PORT,
                    error,
                )
            self._has_warned = True
            return None
        return peers.Listener(
            listening, lambda: identity.load(self._files.config), lambda: self._peers, self._take
        )

    def _take(self, peer: Peer, stream: ssl.SSLSocket) -> None:
        if path := self._paths.get(peer.host_id):
            path.offer(peer, stream)
        else:
            stream.close()


def main() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, [peering.RELOAD])
    logging.basicConfig(
        level=logging.INFO, format="%(asctime)s %(levelname)s [peering] %(message)s"
    )
    files.raise_open_limit()
    own_files = state.Files(Config(state_dir=Path(sys.argv[1]), run_dir=Path(sys.argv[2])))
    paths = Peering(own_files)
    while (applied := stored.read(own_files.applied, state.Applied)) and applied.peers:
        paths.follow(applied)
        signal.sigtimedwait([peering.RELOAD], _LOOK_SECONDS)


if __name__ == "__main__":
    main()
