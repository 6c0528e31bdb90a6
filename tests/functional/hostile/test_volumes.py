"""What a host can learn of a volume, and do to one. The lab needs --volumes."""

import asyncio
import contextlib
import json
import sqlite3
import struct

import msgspec
import openstack
import pytest

from nova_nested.lab import ceph, settings
from nova_nested.protocol import messages
from tests.functional import second_pair
from tests.functional.harness import until
from tests.functional.volumes import mapping

pytestmark = pytest.mark.slow

TABLE = "nova_nested.compute.volumes.export_table:ExportTable"
NO_REVIEW = "nova_nested.compute.volumes.held_exports:HeldExports.review=lambda _: None"
READ, WRITE, TRIM, WRITE_ZEROES = 0, 1, 4, 6


class Nbd:
    """A client that sends whatever it is told to."""

    def __init__(self, stream, export=messages.NBD_EXPORT):
        self.stream, self._file = stream, stream.makefile("rb")
        self.heard = self._file.read(18)
        name = export.encode()
        stream.sendall(struct.pack("!I8sII", 3, b"IHAVEOPT", 1, len(name)) + name)
        self.heard += (answer := self._file.read(10))
        self.size = struct.unpack("!QH", answer)[0] if answer else None

    def ask(self, command, offset=0, length=512):
        """The error number, or None once the stream is over."""
        request = struct.pack("!IHHQQI", 0x25609513, 0, command, 1, offset, length)
        with contextlib.suppress(OSError, struct.error):
            self.stream.sendall(request + b"\x09" * length * (command == WRITE))
            error = struct.unpack("!IIQ", self._file.read(16))[1]
            self._file.read(length if command == READ and not error else 0)
            return error
        return None


@pytest.fixture
def new_rogue(cloud, make_rogue):
    def made(zone=None, gateway_url=None):
        rogue = make_rogue(zone, connect=False)
        if gateway_url:
            rogue.invitation = msgspec.structs.replace(rogue.invitation, gateway_url=gateway_url)
        rogue.wants = []

        async def name_them(request):
            await asyncio.sleep(0.3)
            named, rogue.wants = tuple(rogue.wants), []
            return messages.VolumesWanted(named)

        rogue.tricks[messages.AwaitVolumes] = name_them
        rogue.connect()
        cloud.host_with(rogue.host, "READY")
        return rogue

    return made


@pytest.fixture
def rogue(new_rogue):
    return new_rogue()


def ticket_for(rogue, volume):
    before, rogue.wants = len(rogue.asked(messages.ConnectVolume)), [volume.id]
    return until(lambda: rogue.asked(messages.ConnectVolume)[before:])[0].ticket


def connect(rogue, volume, **options):
    return Nbd(rogue.open_stream(ticket_for(rogue, volume)), **options)


def ask_in_vain(rogue, volume):
    before = len(rogue.asked(messages.ConnectVolume))
    asked = len(rogue.asked(messages.AwaitVolumes))
    rogue.wants = [volume.id]
    with contextlib.suppress(AssertionError):
        until(lambda: len(rogue.asked(messages.AwaitVolumes)) > asked + 8, 5)
    assert len(rogue.asked(messages.ConnectVolume)) == before


@pytest.mark.guard("compute", "nova_nested.compute.volumes.attachment:Attachment.read_only=False")
@pytest.mark.in_ci
def test_a_host_reaches_its_own_volume_alone_and_only_while_it_is_attached(
    cloud, make, vols, rogue
):
    own, read_only, other = vols.new(), vols.new(), vols.new("other")
    cloud.owner.block_storage.set_volume_readonly(read_only, True)
    server = make.running(rogue.zone, block_device_mapping=[mapping(own), mapping(read_only)])

    ask_in_vain(rogue, other)
    assert connect(rogue, own, export=f"volume-{other.id}").size is None
    guarded = connect(rogue, read_only)
    assert guarded.ask(READ) == 0
    assert all(guarded.ask(each) for each in (WRITE, TRIM, WRITE_ZEROES))
    first, client = connect(rogue, own), connect(rogue, own)
    assert (first.ask(READ), client.ask(WRITE), client.size) == (None, 0, 2**30)
    assert client.ask(WRITE, offset=2**30)
    vols.io(own, "read -P 9 0 512")

    keyring = (ceph.config_dir(cloud.lab) / f"ceph.client.{ceph.USER}.keyring").read_text()
    key = keyring.partition("key = ")[2].split()[0]
    secrets = (key, "127.0.0.1", f"{ceph.POOL}/volume-", "driver_volume_type", "auth_username")
    assert [each for each in secrets if each.encode() in rogue.received + client.heard] == []

    vols.detach(server, own)
    assert client.ask(WRITE, offset=512) is None
    ask_in_vain(rogue, own)
    vols.io(own, "read -P 0 512 512")
    vols.io(read_only, "read -P 0 0 512")


def test_an_export_sees_only_its_own_key_and_has_no_rights(cloud, make, vols, rogue):
    volume = vols.new()
    make.running(rogue.zone, block_device_mapping=[mapping(volume)])
    client = connect(rogue, volume)
    assert client.ask(READ) == 0
    (pid,) = vols.exports(volume)

    def look(script, **options):
        return cloud.run("exec", "--", "sh", "-c", f"cd /proc/{pid}; {script}", **options)

    assert set(look("ls root").split()) <= {"bin", "dev", "etc", "lib", "lib64", "usr"}
    assert look("ls root/etc/ceph").split() == [f"ceph.client.{ceph.USER}.keyring", "ceph.conf"]
    assert look("ls root/dev").split() == ["null", "urandom"]
    assert all(" ro," in each or " /dev/" in each for each in look("cat mountinfo").splitlines())
    assert all(each in look("cat status") for each in ("CapEff:\t" + "0" * 16, "NoNewPrivs:\t1"))


@pytest.mark.guard(
    "compute", f"{TABLE}.fence=lambda *_: None", f"{TABLE}.check=lambda *_: None", NO_REVIEW
)
@pytest.mark.parametrize("gateway_url", [None, second_pair.URL], ids=["one worker", "two workers"])
def test_a_host_that_keeps_its_stream_is_fenced_by_an_evacuation(
    cloud, make, vols, rogue, new_rogue, gateway_url
):
    if gateway_url:
        second_pair.start(make)
    volume = vols.new()
    server = make.running(rogue.zone, block_device_mapping=[mapping(volume)])
    rescuer, client = new_rogue(rogue.zone, gateway_url), connect(rogue, volume)
    # With the guard off nothing else ends it, and Cinder could not delete the volume.
    (first,) = vols.exports(volume)
    make.cleanup.callback(cloud.run, "exec", "--", "kill", first, ok=None)
    make.cleanup.callback(make.delete_server, server)
    service = next(cloud.admin.compute.services(host=rogue.host.compute_host))
    cloud.admin.compute.update_service_forced_down(service, forced=True)
    assert client.ask(WRITE) == 0
    fenced = []

    async def note(request):
        fenced.append(await asyncio.to_thread(client.ask, WRITE, 512))

    rescuer.tricks[messages.CreateServer] = note
    cloud.admin.compute.evacuate_server(server)

    assert until(lambda: fenced) == [None]
    until(lambda: cloud.server(server).compute_host == rescuer.host.compute_host)
    ask_in_vain(rogue, volume)
    assert connect(rescuer, volume).ask(READ) == 0
    assert first not in vols.exports(volume)
    vols.io(volume, "read -P 0 512 512")


@pytest.mark.guard("compute", f"{TABLE}.check=lambda *_: None")
def test_an_export_ends_with_an_attachment_that_nova_did_not_delete(cloud, make, vols, rogue):
    volume = vols.new()
    server = make.running(rogue.zone, block_device_mapping=[mapping(volume)])
    client = connect(rogue, volume)
    (attachment,) = vols.wait(volume, "in-use").attachments
    # As Nova's API does for a server that it deletes without its host.
    login = json.loads((cloud.lab.etc / "clouds.yaml").read_text())["clouds"]["admin"]["auth"]
    own = {"username": "service", "project_name": "service"}
    own["password"] = settings.passwords(cloud.lab)["service"]
    token = openstack.connect(auth=login | own, load_yaml_config=False).authorize()

    cloud.admin.block_storage.delete(
        f"/attachments/{attachment['attachment_id']}",
        microversion="3.44",
        headers={"X-Service-Token": token},
        raise_exc=True,
    )

    until(lambda: client.ask(READ) is None)
    cloud.run("restart", "--kill", "nested-compute")
    rogue.connect()
    until(lambda: cloud.host(rogue.host).status == "READY" and cloud.console(server))
    ask_in_vain(rogue, volume)


def test_a_starting_worker_does_not_take_novas_word_that_a_volume_is_writable(
    cloud, make, vols, rogue
):
    cloud.owner.block_storage.set_volume_readonly(volume := vols.new(), True)
    server = make.running(rogue.zone, block_device_mapping=[mapping(volume)])

    with (
        cloud.stopped("nested-compute"),
        contextlib.closing(sqlite3.connect(cloud.lab.data / "nova-cell1.sqlite")) as cell,
        cell,
    ):
        # As Nova leaves it whenever it has asked Cinder again.
        cell.execute(
            "UPDATE block_device_mapping SET connection_info = json_set(json_remove("
            "connection_info, '$.nested_access_noted'), '$.data.access_mode', 'rw')"
            "WHERE instance_uuid = ? AND volume_id IS NOT NULL",
            [server.id],
        )
    rogue.connect()

    assert connect(rogue, volume).ask(WRITE)


@pytest.mark.parametrize("is_read_only", [False, True], ids=["writable", "read-only"])
def test_ceph_shuts_out_the_export_of_a_worker_that_is_down(
    cloud, make, vols, rogue, new_rogue, is_read_only
):
    second_pair.start(make)
    cloud.owner.block_storage.set_volume_readonly(volume := vols.new(), is_read_only)
    server = make.running(rogue.zone, block_device_mapping=[mapping(volume)])
    rescuer, client = new_rogue(rogue.zone, second_pair.URL), connect(rogue, volume)
    make.cleanup.callback(make.delete_server, server)
    service = next(cloud.admin.compute.services(host=rogue.host.compute_host))
    use = READ if is_read_only else WRITE

    cloud.run("stop", "nested-compute")
    try:
        assert client.ask(use) == 0
        cloud.admin.compute.update_service_forced_down(service, forced=True)
        cloud.admin.compute.evacuate_server(server)
        until(lambda: cloud.server(server).compute_host == rescuer.host.compute_host, 120)

        assert connect(rescuer, volume).ask(use) == 0
        assert client.ask(use, offset=512) != 0
        vols.io(volume, "read -P 0 512 512")
    finally:
        cloud.run("start", "nested-compute")
    until(lambda: len(vols.exports(volume)) == 1)


def test_a_ticket_is_dialled_again_without_a_worker_and_by_no_other_host(
    cloud, make, vols, rogue, new_rogue
):
    volume, other = vols.new(), new_rogue()
    server = make.running(rogue.zone, block_device_mapping=[mapping(volume)])
    ticket = ticket_for(rogue, volume)

    with cloud.stopped("nested-compute"):
        cloud.run("restart", "--kill", "nested-gateway")
        assert other.open_stream(ticket) is None
        assert Nbd(rogue.open_stream(ticket)).ask(WRITE) == 0
    rogue.connect()
    until(lambda: cloud.host(rogue.host).status == "READY" and cloud.console(server))

    client = Nbd(rogue.open_stream(ticket))
    cloud.admin.nested_compute.update_host(rogue.host, quarantined=True)
    until(lambda: client.ask(READ) is None)
    assert rogue.open_stream(ticket) is None
    cloud.admin.nested_compute.update_host(rogue.host, quarantined=False)
    rogue.connect()
