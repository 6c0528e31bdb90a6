"""The agent's end of a volume: its socket and its relay. The NBD servers and clients are QEMU's."""

import json
import os
import random
import socket
import struct
import subprocess
import threading
import uuid

import pytest

from nova_nested.agent.state.server import ServerRecord
from nova_nested.agent.volumes import nbd_rewrite, relay, sockets
from nova_nested.protocol import messages

VOLUME = messages.Volume(str(uuid.uuid4()), 7)
READ, WRITE, TRIM, WRITE_ZEROES = 0, 1, 4, 6


def server(runtime="container"):
    image, size = messages.Image("key", "rootfs"), messages.Size(1, 1, 1)
    spec = messages.ServerSpec(str(uuid.uuid4()), "name", runtime, size, image)
    return ServerRecord(spec=spec, first_id=os.getuid())


@pytest.fixture
def listening(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(os, "chown", lambda *_: None)
    return sockets.VolumeSockets(tmp_path_factory.mktemp("run"))


def dial(listening, record):
    client = socket.socket(socket.AF_UNIX)
    client.connect(listening.blockdev(record.spec.id, VOLUME, "node")["server"]["path"])
    assert listening.wanted() == (VOLUME.id,)
    return client


def test_a_server_that_has_given_a_volume_up_does_not_close_its_new_socket(listening):
    former, present = server(), server()
    listening.open(present, VOLUME.id)

    listening.close(former.spec.id, VOLUME.id)

    with dial(listening, present), listening.take(VOLUME.id, present.spec.id).connection as taken:
        assert taken.send(b"x") == 1


def test_a_stream_goes_only_to_the_server_that_the_worker_names(listening):
    stale, rightful = server(), server()
    for each in (stale, rightful):
        listening.open(each, VOLUME.id)

    with dial(listening, stale):
        assert listening.take(VOLUME.id, rightful.spec.id) is None
        with dial(listening, rightful) as client:
            with listening.take(VOLUME.id, rightful.spec.id).connection as taken:
                taken.send(b"x")
            assert client.recv(1) == b"x"


def test_a_client_from_before_an_upgrade_finds_its_socket(listening):
    record = server("vm")
    listening.open(record, other := str(uuid.uuid4()))
    path = str(listening.size_file(record.spec.id, other).with_name(VOLUME.id))
    with socket.socket(socket.AF_UNIX) as released:
        released.bind(path)

    listening.open(record, VOLUME.id)

    with socket.socket(socket.AF_UNIX) as client:
        client.connect(path)
        assert listening.wanted() == (VOLUME.id,)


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
                relay.carry(stream, client, str(folder / "size"))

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
