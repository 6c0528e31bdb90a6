"""The root of host-2 takes its key and its table, and dials its peer itself.

It dials from the lab's network, since test hosts that are at no site cannot reach each other.
tests/unit/test_direct_hostile.py tries many more frames, without a cloud.
"""

import contextlib
import shlex
import uuid

import pytest

from nova_nested.agent.config import Config
from nova_nested.agent.link import identity, peers
from nova_nested.agent.network.direct import state
from nova_nested.agent.state import stored
from nova_nested.protocol.peers import FRAMES_PORT
from nova_nested.protocol.tunnel_frames import HEADER, Kind
from tests.functional import harness, networks
from tests.functional.harness import until
from tests.functional.hostile.test_tunnels import CLOSED, OPEN, counting
from tests.unit import frames

pytestmark = pytest.mark.slow


class Scene:
    """host-1 has the victim, which is also on a private network. host-3 is of another zone."""

    def __init__(self, nets):
        self.cloud, make = nets.cloud, nets.make
        nets.tunnels()
        self.shared, self.private = nets.network("10.8.0.0/24"), nets.network("10.9.0.0/24")
        group = nets.group({"protocol": "udp", "port_range_min": OPEN, "port_range_max": OPEN})
        fields, zone, other_zone = networks.on(self.shared, group), make.zone(), make.zone()
        self.honest = make.host(zone, "host-1", wanted_attachment="tunnel")
        more = {"networks": fields["networks"] + [{"uuid": self.private.id}] * 2}
        self.victim = make.running(zone, **fields | more)
        make.host(zone, "host-2", wanted_attachment="tunnel")
        self.foreign = make.host(other_zone, "host-3", wanted_attachment="tunnel")
        requested = [make.request_server(each, **fields) for each in (zone, other_zone)]
        self.own, self.stranger = (self.cloud.settled(each, "ACTIVE") for each in requested)
        assert self.cloud.machine_of(self.own) == "host-2"
        until(lambda: [each["path"] for each in self.cloud.host(self.honest).peers] == ["relay"])
        until(lambda: f":{FRAMES_PORT}" in self.cloud.on("host-1", "ss", "-ltn"))
        until(lambda: self.table("host-2"))

    def table(self, machine):
        return stored.read(state.Files(Config(self.cloud.state(machine))).table, state.Table)

    def dial(self, machine, peer):
        return peers.dial(identity.load(Config(self.cloud.state(machine))), peer, FRAMES_PORT)

    def ends(self, server, network):
        """The MAC and the address of each of a server's ports on a network."""
        found = self.cloud.admin.network.ports(device_id=server.id, network_id=network.id)
        return [(each.mac_address, each.fixed_ips[0]["ip_address"]) for each in found]


@pytest.fixture(scope="module")
def scene(cloud):
    with contextlib.ExitStack() as cleanup:
        yield Scene(networks.Networks(harness.Maker(cloud, cleanup)))


def test_a_host_learns_of_no_other_network_and_no_other_zone(cloud, scene):
    told = (cloud.state("host-2") / "direct-paths.json").read_text()

    assert scene.ends(scene.victim, scene.shared)[0][0] in told
    unrelated = scene.ends(scene.victim, scene.private) + scene.ends(scene.stranger, scene.shared)
    secrets = [scene.private.id, scene.foreign.id, *(mac for mac, _ in unrelated)]
    assert [each for each in secrets if each in told] == []
    assert scene.table("host-3") is None
    # Not even with a secret that host-2 has given it.
    with pytest.raises(ConnectionError):
        scene.dial("host-3", scene.table("host-2").peers[0])


def test_a_peers_root_reaches_nothing_that_the_cloud_would_keep_from_it(cloud, scene):
    (own,), (victim,), (stranger,) = (
        scene.ends(each, scene.shared) for each in (scene.own, scene.victim, scene.stranger)
    )
    hidden, its_twin = scene.ends(scene.victim, scene.private)
    attempts = [
        (scene.shared, frames.datagram(own, victim, CLOSED)),
        (scene.shared, frames.datagram((own[0], "10.8.0.99"), victim, OPEN)),
        (scene.shared, frames.datagram(stranger, victim, OPEN)),
        (scene.shared, frames.datagram(own, hidden, OPEN)),
        (scene.private, frames.datagram(own, hidden, OPEN)),
        (scene.private, frames.datagram(its_twin, hidden, OPEN)),
        # The one that is allowed.
        (scene.shared, frames.datagram(own, victim, OPEN)),
    ]

    with (
        counting(lambda *words: cloud.inside(scene.victim, shlex.join(words))) as counts,
        scene.dial("host-2", scene.table("host-2").peers[0]) as stream,
    ):
        for network, frame in attempts:
            header = HEADER.pack(Kind.FRAME, uuid.UUID(network.id).bytes, 10 + len(frame))
            stream.sendall(header + bytes(10) + frame)

        assert until(lambda: any(found := counts()) and found) == [1, 0]


def test_a_host_whose_server_has_stopped_is_no_peer_any_more(cloud, scene):
    (peer,) = scene.table("host-2").peers
    scene.dial("host-2", peer).close()

    cloud.owner.compute.stop_server(scene.own)

    until(lambda: not scene.table("host-1").peers and not scene.table("host-2"))
    until(lambda: "peering" not in str(cloud.host_contents("host-1")))
    with pytest.raises(ConnectionError):
        scene.dial("host-2", peer)
