"""Moves, snapshots and images, which all travel in streams."""

import gzip
import types

import pytest

from nova_nested.protocol import extents, messages


def test_a_move_needs_no_glance(world, monkeypatch):
    monkeypatch.setattr(world.services.glance, "create", None)

    world.act(world.resident, "migrate")

    assert (world.status(world.resident), world.host_of(world.resident)) == (
        "VERIFY_RESIZE",
        world.second,
    )
    assert world.disks(world.resident) == [world.resident] * 2


def test_a_snapshot_holds_the_disk(world):
    world.act(world.resident, "createImage", {"name": "copy"})

    assert gzip.decompress([*world.services.glance.data.values()][-1]).decode() == world.resident


def test_an_agent_without_streams_keeps_its_servers_and_is_told_to_upgrade(world):
    world.first.describe_as(capabilities=messages.BASE_CAPABILITIES)
    world.converge()

    world.act(world.resident, "createImage", {"name": "copy"})
    world.act(world.resident, "migrate")
    world.act(world.resident, "reboot", {"type": "HARD"})

    assert world.errors(world.resident).count("agent is too old") == 2
    assert (world.status(world.resident), world.host_of(world.resident)) == ("ACTIVE", world.first)
    assert world.host_of(world.server()) is world.second


def test_a_move_that_an_earlier_worker_began_goes_back_whole(world):
    world.ask(world.resident, "migrate")
    world.broker.deliver(until="finish_resize")
    (waiting,) = world.broker.waiting
    waiting.message["args"]["disk_info"] = "stream:36"

    world.settle()

    assert (world.status(world.resident), world.host_of(world.resident)) == ("ACTIVE", world.first)
    assert world.disks(world.resident) == [world.resident]


def spoil(monkeypatch, change):
    """What the source sends."""

    def send(file, stream, start, real=extents.send):
        parts = []
        real(file, types.SimpleNamespace(sendall=lambda data: parts.append(bytes(data))), start)
        stream.sendall(change(b"".join(parts)))

    monkeypatch.setattr(extents, "send", send)


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (lambda sent: sent[:50], "was cut"),
        (lambda sent: sent[:50] + b"?" + sent[51:], "hash is wrong"),
    ],
)
def test_a_disk_that_is_cut_or_changed_on_its_way_leaves_the_server_whole(
    world, monkeypatch, change, says
):
    spoil(monkeypatch, change)

    world.act(world.resident, "migrate")

    assert (world.status(world.resident), world.host_of(world.resident)) == ("ACTIVE", world.first)
    assert world.disks(world.resident) == [world.resident]
    assert says in world.errors(world.resident)
    assert not any((world.second.config.state_dir / "incoming").iterdir())


def test_a_source_whose_agent_restarts_before_it_sends_keeps_the_server(world):
    world.first.before(messages.SendExport, world.first.start_agent)

    world.act(world.resident, "migrate")

    assert (world.status(world.resident), world.disks(world.resident)) == (
        "ACTIVE",
        [world.resident],
    )
    assert "The source did not send the disk" in world.errors(world.resident)


@pytest.mark.parametrize("actions", [[], ["shelve", "unshelve"]])
def test_an_evacuation_brings_an_image_that_the_zone_has_had_though_it_is_private_now(
    world, actions
):
    for action in actions:
        world.act(world.resident, action)
    glance, lost = world.services.glance, world.host_of(world.resident)
    (other,) = set(world.machines) - {lost}
    for cached in other.config.state_dir.glob("images/*"):
        cached.unlink()
    glance.images[glance.container] |= {"is_public": False, "owner": "another"}
    world.lose(lost)

    world.act(world.resident, "evacuate", {})

    assert other.disks(world.resident) == {"servers": "image"}
