"""Tickets, and what a host can do with a stream."""

import contextlib
import os

import msgspec
import pytest

from nova_nested.protocol import extents, messages
from tests.functional.harness import until
from tests.functional.hostile.rogue import an_address, stall
from tests.functional.hostile.test_what_a_host_sends_back import qcow2, snapshot

# More than the buffers between a worker and a host hold.
SIZE = 48 * 2**20


@pytest.fixture(scope="module")
def image(make_for_module, tmp_path_factory):
    (file := tmp_path_factory.mktemp("image") / "disk").write_bytes(b"image" + os.urandom(SIZE))
    return make_for_module.image(file)


def start_create(cloud, make, rogue, image):
    """The host never answers. Return the ticket that it is given for the image."""
    rogue.tricks[messages.ReceiveImage] = stall
    server = cloud.owner.compute.create_server(
        name="streamed",
        image_id=cloud.owner.image.find_image(image).id,
        flavor_id=cloud.owner.compute.find_flavor("tiny").id,
        networks="none",
        availability_zone=rogue.zone.availability_zone,
    )
    make.cleanup.callback(make.delete_server, server)
    # A lost link ends the build, for which the delete would wait.
    make.cleanup.callback(rogue.connect)
    make.cleanup.callback(rogue.disconnect)
    return until(lambda: rogue.asked(messages.ReceiveImage))[0].ticket


@pytest.fixture
def ticket(cloud, make, rogue, image):
    return start_create(cloud, make, rogue, image)


def read_all(stream):
    count = 0
    with stream, contextlib.suppress(ConnectionError):
        while data := stream.recv(2**16):
            count += len(data)
    return count


@pytest.mark.guard("compute", "nova_nested.sandbox.tickets:Terms.admits=lambda *_: True")
def test_a_ticket_opens_one_stream_for_one_host(make_rogue, rogue, ticket):
    neighbour = make_rogue(rogue.zone, connect=False)
    guessed = msgspec.structs.replace(ticket, secret=bytes(messages.SECRET_BYTES))
    misdirected = msgspec.structs.replace(ticket, home=rogue.host.id)

    assert neighbour.open_stream(ticket) is None
    assert rogue.open_stream(ticket, with_certificate=False) is None
    assert rogue.open_stream(guessed) is rogue.open_stream(misdirected) is None
    stream = rogue.open_stream(ticket)
    assert rogue.open_stream(ticket) is None
    assert read_all(stream) > SIZE


@pytest.mark.guard(
    "compute", "nova_nested.sandbox.tickets:Terms.limits=lambda *_: streams.Limits(99, 60)"
)
def test_a_host_that_sends_on_a_stream_meant_for_it_to_read_is_cut_off(rogue, ticket):
    stream = rogue.open_stream(ticket)

    stream.sendall(b"x")

    assert read_all(stream) < SIZE


@pytest.mark.slow
def test_a_quarantine_ends_a_hosts_streams(cloud, make, rogue, ticket):
    stream, ours = rogue.open_stream(ticket), cloud.admin.nested_compute

    ours.update_host(rogue.host, quarantined=True)
    make.cleanup.callback(ours.update_host, rogue.host, quarantined=False)
    rogue.closed_with()

    assert read_all(stream) < SIZE


@pytest.mark.slow
def test_stalled_streams_hold_up_no_other_host(cloud, make, rogue, ticket):
    make.cleanup.enter_context(rogue.open_stream(ticket))
    make.host(zone := make.zone(), "host-1")
    before = cloud.calls_to_hosts("ReceiveImage")

    for _ in range(100):
        make.cleanup.enter_context(rogue.start_stream(ticket))

    assert make.running(zone, networks="none").status == "ACTIVE"
    assert cloud.calls_to_hosts("ReceiveImage") == before + 1


@pytest.mark.guard("gateway", "nova_nested.common.token_bucket:TokenBucket.spend=lambda *_: True")
@pytest.mark.slow
def test_an_address_that_keeps_guessing_tickets_gets_no_handshake(make, rogue, ticket):
    make.cleanup.callback(setattr, rogue, "source", an_address())
    guessed = msgspec.structs.replace(ticket, secret=bytes(messages.SECRET_BYTES))

    with pytest.raises(OSError):
        for _ in range(400):
            with rogue.start_stream(guessed) as stream:
                stream.sendall(guessed.secret)


@pytest.fixture
def vm(make, rogue, tmp_path):
    (tmp_path / "disk").write_bytes(bytes(1024))
    return make.running(rogue.zone, image=make.image(tmp_path / "disk"), networks="none")


@pytest.mark.guard("compute", "nova_nested.sandbox.images:check=lambda *_: None")
@pytest.mark.slow
def test_a_streamed_snapshot_is_taken_only_whole_and_inspected(cloud, make, rogue, vm):
    for content, change, says in (
        (qcow2(512), lambda sent: sent, "it fails the checks backing_file"),
        (qcow2(), lambda sent: sent[:-1], "its stream was cut"),
        (qcow2(), lambda sent: sent[:999] + b"!" + sent[1000:], "its hash is wrong"),
        (qcow2(), lambda sent: extents.MAGIC + b"\xff" * 8, "not of the size that was announced"),
    ):
        rogue.export(content, change)
        assert snapshot(cloud, make, vm) is None
        until(lambda says=says: says in cloud.errors(vm), 10)

    rogue.export(qcow2())
    assert snapshot(cloud, make, vm).size == len(qcow2())


@pytest.mark.guard("agent", "nova_nested.agent.vm.vm_files:check_stands_alone=lambda _: None")
@pytest.mark.slow
def test_a_moved_disk_that_names_another_file_is_refused_by_its_destination(cloud, make, rogue, vm):
    make.host(rogue.zone, "host-1")
    make.cleanup.callback(make.delete_server, vm)
    rogue.export(qcow2(512))

    cloud.admin.compute.migrate_server(vm)
    until(lambda: cloud.moves(vm) in (["reverted"], ["finished"]))

    assert "not a qcow2 that stands alone" in cloud.errors(vm)
    assert cloud.settled(vm, "ACTIVE").compute_host == vm.compute_host
