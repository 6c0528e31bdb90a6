"""The agent's end of a volume: its socket and its relay. The NBD servers and clients are QEMU's."""

import contextlib
import json
import os
import random
import signal
import socket
import struct
import subprocess
import threading
import time
import uuid

import pytest

from nova_nested.agent.link import identity
from nova_nested.agent.state import stored
from nova_nested.agent.state.server import ServerRecord
from nova_nested.agent.volumes import nbd_rewrite, relay, sockets
from nova_nested.common import grants, pki, threads
from nova_nested.common.process import Process
from nova_nested.protocol import messages
from tests.unit import gateways, samples

WORKER, HOST, GREETING = samples.an_id(7), samples.an_id(1), bytes(range(18))
VOLUME = messages.Volume(str(uuid.uuid4()), 7)
READ, WRITE, TRIM, WRITE_ZEROES = 0, 1, 4, 6


def server(runtime="container"):
    image, size = messages.Image("key", "rootfs"), messages.Size(1, 1, 1)
    spec = messages.ServerSpec(str(uuid.uuid4()), "name", runtime, size, image)
    return ServerRecord(spec=spec, first_id=os.getuid())


@pytest.fixture(scope="module")
def gateway():
    with gateways.running() as running:
        running.grants.note_gateways(WORKER, {})
        yield running


class Host(contextlib.ExitStack):
    """An agent's sockets, with real relays that dial a real gateway."""

    def __init__(self, gateway, folder):
        super().__init__()
        self._gateway, self._folder, self._key = gateway, folder, pki.new_key()
        credentials = pki.Trust((gateway.authority,)).credentials(HOST, self._key.public_key(), 600)
        who = {"host_id": HOST, "key": pki.key_pem(self._key), "token_digest": "", "proxy": ""}
        who |= {"gateway_url": f"wss://127.0.0.1:{gateway.port}", "credentials": credentials}
        stored.write(folder / "identity.json", identity.Identity(**who))
        self.restart_agent()

    def restart_agent(self):
        if former := getattr(self, "sockets", None):
            former._open.clear()
        self.sockets = sockets.VolumeSockets(self._folder, self._folder / "identity.json")

    def open(self, record, volume_id=VOLUME.id):
        self.sockets.open(record, volume_id)
        self.callback(lambda: self.sockets.close(record.spec.id, volume_id))
        return record

    def export(self):
        """A ticket, and what takes the next stream on it and greets."""
        key = pki.key_fingerprint(self._key.public_key())
        secret = self._gateway.grants.issue(grants.Grant(host_id=HOST, key_fingerprint=key))
        (listening := self.enter_context(self._gateway.grants.listen(secret))).settimeout(30)

        def accept(greeting=GREETING):
            (stream := self.enter_context(listening.accept()[0])).settimeout(30)
            stream.sendall(greeting)
            return stream

        return messages.Ticket(WORKER, secret), accept

    def dial(self, record, path=None):
        (client := self.enter_context(socket.socket(socket.AF_UNIX))).settimeout(30)
        client.connect(path or self.sockets.blockdev(record.spec.id, VOLUME, "n")["server"]["path"])
        return client

    def connected(self, record):
        ticket, accept = self.export()
        self.sockets.give(VOLUME.id, record.spec.id, ticket)
        client, stream = self.dial(record), accept()
        assert client.recv(99) == GREETING
        return client, stream, accept


@pytest.fixture
def host(gateway, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(os, "chown", lambda *_: None)
    with Host(gateway, tmp_path_factory.mktemp("run")) as made:
        yield made


def test_a_relay_dials_again_by_itself_and_outlasts_the_agent(host):
    record = host.open(server("vm"))
    assert host.sockets.wanted().volume_ids == (VOLUME.id,)
    client, stream, accept = host.connected(record)
    host.restart_agent()

    stream.close()
    assert client.recv(1) == b""
    client = host.dial(record)
    # An export that does not greet is dialled again, unseen by the client.
    accept(b"").close()
    stream = accept()
    assert client.recv(99) == GREETING

    host.sockets.open(record, VOLUME.id)
    client.sendall(b"write")
    assert stream.recv(99) == b"write"


def test_a_new_ticket_takes_the_relay_off_the_old_export_and_the_same_one_does_not(host):
    client, stream, _ = host.connected(record := host.open(server("vm")))
    files = host.sockets._files(record.spec.id, VOLUME.id)

    host.sockets.give(VOLUME.id, record.spec.id, files.given())
    client.sendall(b"write")
    assert stream.recv(99) == b"write"

    host.sockets.give(VOLUME.id, record.spec.id, host.export()[0])
    assert (stream.recv(1), client.recv(1)) == (b"", b"")


def test_a_volume_whose_ticket_is_refused_is_asked_for_again_and_called_stalled(host, monkeypatch):
    monkeypatch.setattr(sockets, "_STALL_SECONDS", 0)
    monkeypatch.setattr(sockets, "_REDIAL_SECONDS", 0)
    record = host.open(server("vm"))
    host.sockets.give(VOLUME.id, record.spec.id, messages.Ticket(WORKER, grants.new_secret()))
    client = host.dial(record)
    assert threads.poll(lambda: host.sockets.seconds_stalled(record.spec.id, VOLUME.id), 30)

    assert host.sockets.wanted(True) == messages.VolumesWanted((VOLUME.id,), (VOLUME.id,))

    ticket, accept = host.export()
    host.sockets.give(VOLUME.id, record.spec.id, ticket)
    accept()
    assert client.recv(99) == GREETING
    assert host.sockets.wanted(True) == messages.VolumesWanted(())


@pytest.mark.slow
def test_a_request_that_storage_does_not_answer_is_a_stall(host):
    client, stream, _ = host.connected(record := host.open(server("vm")))
    time.sleep(0.1)

    client.sendall(b"write")
    assert threads.poll(lambda: host.sockets.seconds_stalled(record.spec.id, VOLUME.id) > 5, 60)
    stream.sendall(b"done")
    assert threads.poll(lambda: not host.sockets.seconds_stalled(record.spec.id, VOLUME.id), 60)


def test_a_relay_that_dies_is_replaced_and_keeps_its_ticket(host):
    client, _, accept = host.connected(record := host.open(server("vm")))
    file = host.sockets._files(record.spec.id, VOLUME.id).process
    before = file.read_text()

    Process.recall(file).send(signal.SIGKILL)

    assert threads.poll(lambda: file.read_text() not in ("", before), 30)
    client, _ = host.dial(record), accept()
    assert client.recv(99) == GREETING


def test_a_server_that_has_given_a_volume_up_does_not_close_its_new_socket(host):
    present = host.open(server("vm"))

    host.sockets.close(server().spec.id, VOLUME.id)

    assert host.connected(present)


def test_a_ticket_goes_only_to_the_server_that_the_worker_names(host):
    stale, rightful = host.open(server("vm")), host.open(server("vm"))

    host.connected(rightful)

    assert host.sockets._files(stale.spec.id, VOLUME.id).given() is None


def test_a_client_from_before_an_upgrade_finds_its_socket(host):
    record = host.open(server("vm"), other := str(uuid.uuid4()))
    path = str(host.sockets.size_file(record.spec.id, other).with_name(VOLUME.id))
    with socket.socket(socket.AF_UNIX) as released:
        released.bind(path)
    host.open(record)
    ticket, accept = host.export()

    host.sockets.give(VOLUME.id, record.spec.id, ticket)

    client, _ = host.dial(record, path), accept()
    assert client.recv(99) == GREETING


def requests(dice, layout, magic, trim):
    made = b""
    for _ in range(40):
        command, length = dice.choice((READ, WRITE, trim)), dice.randrange(80)
        made += struct.pack(layout, magic, 0, command, dice.getrandbits(64), 4, length)
        # A payload may look like a request.
        lookalike = struct.pack(layout, magic, 0, TRIM, 0, 0, 0) * 3
        made += lookalike[:length] * (command == WRITE)
    return made


@pytest.mark.parametrize(("layout", "magic"), [("!IHHQQI", 0x25609513), ("!IHHQQQ", 0x21E41C71)])
@pytest.mark.parametrize("seed", range(10))
def test_trims_and_nothing_else_change_however_the_bytes_are_cut(layout, magic, seed):
    sent = bytearray(requests(random.Random(seed), layout, magic, TRIM))
    rewrite, dice, left = nbd_rewrite.TrimRewriter(), random.Random(seed), memoryview(sent)

    while left:
        rewrite(left[: (count := dice.choice((0, 1, 1, 3, 7, 8, 200)))])
        left = left[count:]

    assert sent == requests(random.Random(seed), layout, magic, WRITE_ZEROES)


def test_a_containers_trim_zeroes_a_disk_that_ignores_trims(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nbd")
    (disk := folder / "disk").write_bytes(b"\7" * 2**20)
    with socket.socket(socket.AF_UNIX) as export, socket.socket(socket.AF_UNIX) as local:
        for each, name in ((export, "export"), (local, "local")):
            each.bind(str(folder / name))
            each.listen()
        node = {"driver": "file", "node-name": "v", "filename": str(disk), "discard": "ignore"}
        daemon = subprocess.Popen(
            [
                *("qemu-storage-daemon", "--blockdev", json.dumps(node), "--nbd-server"),
                *(f"addr.type=fd,addr.str={export.fileno()}", "--export"),
                "nbd,id=e,node-name=v,name=,writable=on",
            ],
            pass_fds=[export.fileno()],
        )

        def carry():
            with socket.socket(socket.AF_UNIX) as stream, local.accept()[0] as client:
                stream.connect(str(folder / "export"))
                client.sendall(nbd_rewrite.greeting(stream))
                relay.carry(stream, client, folder / "size")

        try:
            (carrying := threading.Thread(target=carry, daemon=True)).start()
            words = ("-f", "raw", "-d", "unmap", "-c", "length", "-c", "discard 4k 4k")
            url = f"nbd+unix:///?socket={folder}/local"
            said = subprocess.check_output(["qemu-io", *words, url], text=True)
            carrying.join()
        finally:
            daemon.terminate()
            daemon.wait()

    assert (said.splitlines()[0], (folder / "size").read_text()) == ("1 PiB", str(2**20))
    assert disk.read_bytes()[:12288] == b"\7" * 4096 + bytes(4096) + b"\7" * 4096
