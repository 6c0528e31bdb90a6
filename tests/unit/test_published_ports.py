"""Published ports of real containers. The test's own sockets play their programs and clients.

A container on the host's bridge is the client's machine.
"""

import contextlib
import errno
import hashlib
import os
import socket
from concurrent import futures

import pytest

from nova_nested.agent.container import port_forwarder
from nova_nested.agent.system import netns
from nova_nested.common import files, host_ports
from nova_nested.protocol import messages, peers
from nova_nested.protocol.published_ports import CheckPorts, LimitPublishers
from nova_nested.protocol.settings import PublishedPort
from tests.unit import bare_host
from tests.unit.bare_host import RUN, until
from tests.unit.test_names import create, new_port

pytestmark = bare_host.needs_containers

HOST, OWN, CLIENT = "10.1.0.1", "10.1.0.5", "10.1.0.6"
WEB, DNS = PublishedPort(8080, 80), PublishedPort(5353, 53, "udp")
TCP, UDP = socket.SOCK_STREAM, socket.SOCK_DGRAM
SECONDS = 60


class Site:
    def __init__(self, host, cleanup):
        self.host, self._cleanup = host, cleanup
        self.client = create(host, new_port(6))

    def publish(self, *ports, **more):
        return create(self.host, new_port(5), published=ports, **more)

    def socket(self, server, kind=TCP, family=socket.AF_INET):
        """In a container's network, or with None in the host's."""
        file = self.host.path(f"{RUN}/servers/{server}/process")
        pid = file.read_text().split()[0] if server else 1
        with netns.entered(self.host.path(f"/proc/{pid}/ns/net")):
            made = self._cleanup.enter_context(socket.socket(family, kind))
        made.settimeout(SECONDS)
        return made

    def serving(self, server, port, kind=TCP, address="0.0.0.0"):
        (made := self.socket(server, kind)).bind((address, port))
        if kind == TCP:
            made.listen()
        return made

    def connect(self, listener, address=HOST, source=...):
        """Return both ends of a connection to port 8080, and the client's address as it shows."""
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        client = self.socket(self.client if source is ... else source, family=family)
        client.connect((address, WEB.host_port))
        server, (seen, _) = listener.accept()
        self._cleanup.enter_context(server).settimeout(SECONDS)
        client.sendall(b"ask")
        assert server.recv(9) == b"ask"
        server.sendall(b"answer")
        assert client.recv(9) == b"answer"
        return client, server, seen

    def is_open(self, port):
        outcome = self.socket(self.client).connect_ex((HOST, port))
        # A port with no program behind it may have reset the connection already.
        assert outcome in (0, errno.ECONNRESET, errno.ECONNREFUSED), os.strerror(outcome)
        return outcome != errno.ECONNREFUSED

    def refusal(self, server, *ports):
        return self.host.ask(CheckPorts(server, ports)).get("message")


@pytest.fixture
def site(host):
    with contextlib.ExitStack() as cleanup:
        # A bridge without a MAC of its own changes it as ports come and go.
        host.run("sh", "-ec", "ip link set lo up; ip link set br-rack address 02:00:00:00:00:01")
        yield Site(host, cleanup)


def test_the_ports_of_a_hosts_peers_are_reserved():
    assert {f"{peers.FRAMES_PORT}/tcp", f"{peers.TRANSFERS_PORT}/tcp"} <= host_ports.RESERVED.keys()


def test_only_the_named_ports_open_and_an_application_sees_who_calls(site):
    server = site.publish(WEB, DNS)
    web, dns, _ = site.serving(server, 80), site.serving(server, 53, UDP), site.serving(server, 81)

    assert site.connect(web)[2] == CLIENT
    # Postgres, for one, lets in without a password whoever comes from a loopback address.
    for address in ("127.0.0.1", "::1"):
        assert site.connect(web, address, source=None)[2] == port_forwarder.STAND_IN
    (asker := site.socket(site.client, UDP)).connect((HOST, DNS.host_port))
    asker.send(b"ask")
    question, seen = dns.recvfrom(9)
    site.socket(server, UDP).sendto(b"from another port", seen)
    dns.sendto(b"answer", seen)
    assert (question, asker.recv(99)) == (b"ask", b"answer")
    assert not any(map(site.is_open, (80, 81, DNS.host_port)))

    assert "Another server has port 8080/tcp" in site.refusal(site.client, WEB)
    assert site.refusal(server, WEB) is site.refusal(site.client, PublishedPort(8080, 1, "udp"))
    site.host.tell(messages.StopServer(server, 0))
    assert not site.is_open(WEB.host_port)
    assert "Another server has port 8080/tcp" in site.refusal(site.client, WEB)


@pytest.mark.slow
def test_a_stream_arrives_whole_past_a_slow_reader_and_a_closed_half(site):
    client, server, _ = site.connect(site.serving(site.publish(WEB), 80))
    data = os.urandom(32 * 2**20)

    def send():
        client.sendall(data)
        client.shutdown(socket.SHUT_WR)

    with futures.ThreadPoolExecutor(1) as pool:
        sent = pool.submit(send)
        digest = hashlib.file_digest(server.makefile("rb", 512), "sha256").digest()
    sent.result()
    server.sendall(digest)
    server.close()

    assert client.makefile("rb").read() == hashlib.sha256(data).digest()


@pytest.mark.slow
def test_a_program_that_listens_only_on_loopback_stays_private(site):
    site.serving(site.publish(WEB), 80, address="127.0.0.1")

    with pytest.raises(ConnectionResetError):
        (client := site.socket(site.client)).connect((HOST, WEB.host_port))
        client.recv(1)


@pytest.mark.slow
def test_a_program_that_listens_on_its_own_address_is_reached(site):
    assert site.connect(site.serving(site.publish(WEB), 80, address=OWN))[2] == CLIENT


@pytest.mark.slow
def test_a_container_with_no_network_is_reached(site):
    server = create(site.host, None, published=(WEB,))

    assert site.connect(site.serving(server, 80))[2] == CLIENT


@pytest.mark.slow
def test_a_system_is_reached_from_the_stand_in(site):
    web = site.serving(site.publish(WEB, is_system=True), 80)

    assert site.connect(web)[2] == port_forwarder.STAND_IN


@pytest.mark.slow
def test_a_reply_in_udp_comes_from_the_address_that_was_asked(site):
    dns = site.serving(site.publish(DNS), 53, UDP)
    site.host.run("ip", "address", "replace", "10.1.0.2/24", "dev", "br-rack")
    askers = {each: site.socket(site.client, UDP) for each in (HOST, "10.1.0.2")}
    askers["::1"] = site.socket(None, UDP, socket.AF_INET6)

    for address, asker in askers.items():
        asker.connect((address, DNS.host_port))
        asker.send(address.encode())
        dns.sendto(*dns.recvfrom(99))
        assert asker.recv(99) == address.encode()


@pytest.mark.slow
def test_a_host_that_forwards_nothing_publishes_all_the_same(site):
    web = site.serving(site.publish(WEB), 80)
    chain = "add chain inet t c { type filter hook forward priority 0; policy drop; }"
    site.host.run("nft", f"add table inet t; {chain}")
    try:
        site.connect(web)
    finally:
        site.host.run("nft", "delete table inet t")


@pytest.mark.parametrize("port", [WEB, DNS])
@pytest.mark.slow
def test_a_port_that_the_host_uses_is_reported_and_never_taken(site, port):
    kind, server = TCP if port.protocol == "tcp" else UDP, site.publish(port)
    site.host.tell(messages.StopServer(server, 0))
    (own := site.socket(None, kind)).setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    own.bind(("127.0.0.1", port.host_port))
    if kind == TCP:
        own.listen()

    started = site.host.ask(messages.StartServer(server, ()))
    assert "in use by a program of the host" in started["message"]
    site.host.tell(messages.DestroyServer(server))
    assert "in use by a program of the host" in site.refusal(site.client, port)
    site.publish(PublishedPort(81, 81))
    site.host.kill_agent()
    site.host.start_agent()
    assert site.host.ask(messages.Describe())["busy_ports"] == [[port.host_port, port.protocol]]


@pytest.mark.slow
def test_ports_outlast_the_agent_a_restart_without_it_and_their_own_process(site):
    host, server = site.host, site.publish(WEB, restart="always")
    client, inside, _ = site.connect(site.serving(server, 80))

    host.kill_agent()
    client.sendall(b"still")
    assert inside.recv(9) == b"still"
    host.kill(f"{RUN}/servers/{server}/process")
    host.await_console(server, "ready", 2)
    until(host.path(f"{RUN}/servers/{server}/process").exists)
    site.connect(web := site.serving(server, 80))

    before = host.path(forwarder := f"{RUN}/servers/{server}/forwarder").read_text()
    host.kill(forwarder)
    until(lambda: host.path(forwarder).read_text() not in (before, ""))
    site.connect(web)


@pytest.mark.slow
def test_ports_stay_closed_over_a_restart_while_only_another_project_may_publish(site):
    host, server = site.host, site.publish(WEB, project_id="member")
    create(host, None, published=(PublishedPort(81, 80),), project_id="owner")
    assert host.ask(messages.Describe())["publishers"] == ["member", "owner"]

    host.tell(LimitPublishers("owner"))
    try:
        host.await_console(server, "no longer allows them")
        assert not site.is_open(WEB.host_port)
        host.tell(messages.StopServer(server, 0))
        host.tell(messages.StartServer(server, ()))
        assert not site.is_open(WEB.host_port) and site.is_open(81)
    finally:
        host.tell(LimitPublishers(None))

    until(lambda: site.is_open(WEB.host_port))


@pytest.mark.slow
def test_the_forwarder_has_no_right_on_the_host_and_ends_with_its_container(site):
    host, server = site.host, site.publish(WEB)
    site.connect(site.serving(server, 80))
    pid = host.path(f"{RUN}/servers/{server}/forwarder").read_text().split()[0]
    guest = host.path(f"{RUN}/servers/{server}/process").read_text().split()[0]

    assert "Uid:\t0\t" not in host.path(f"/proc/{pid}/status").read_text()
    for kind in ("net", "user"):
        assert len({host.path(f"/proc/{e}/ns/{kind}").readlink() for e in (pid, guest)}) == 1
    host.tell(messages.DestroyServer(server))
    assert not host.processes("port_forwarder")


@pytest.mark.slow
def test_a_connection_beyond_the_limit_is_reset_and_the_others_go_on(site):
    files.raise_open_limit()
    web = site.serving(site.publish(WEB), 80)
    (client, server, _), *_ = [site.connect(web) for _ in range(port_forwarder.MOST_CONNECTIONS)]

    with pytest.raises(ConnectionResetError):
        (late := site.socket(site.client)).connect((HOST, WEB.host_port))
        late.recv(1)
    client.sendall(b"still")
    assert server.recv(9) == b"still"


@pytest.mark.slow
def test_a_flood_of_clients_costs_a_bounded_number_of_sockets(site):
    host, server = site.host, site.publish(DNS)
    dns = site.serving(server, 53, UDP)
    pid = host.path(f"{RUN}/servers/{server}/forwarder").read_text().split()[0]

    for number in range(port_forwarder.MOST_FLOWS + 200):
        with site.socket(site.client, UDP) as asker:
            asker.bind((CLIENT, 10000 + number))
            asker.sendto(b"ask", (HOST, DNS.host_port))
        dns.recv(9)

    assert len(list(host.path(f"/proc/{pid}/fd").iterdir())) < port_forwarder.MOST_FLOWS + 20
