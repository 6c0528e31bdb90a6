"""Moves, snapshots and images, by streams and without."""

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
    assert not world.first.asked(messages.ReadExport) + world.second.asked(messages.ImageChunk)


@pytest.mark.parametrize("older", [0, 1], ids=["source", "destination"])
def test_a_move_goes_through_glance_if_either_host_has_no_streams(world, older):
    world.without_streams(world.machines[older])

    world.act(world.resident, "migrate")

    assert world.disks(world.resident) == [world.resident] * 2
    assert len(world.services.glance.images) == 1
    assert bool(world.first.asked(messages.ReadExport)) == (older == 0)
    assert bool(world.second.asked(messages.ImageChunk)) == (older == 1)


@pytest.mark.parametrize("has_streams", [True, False])
def test_a_snapshot_holds_the_disk(world, has_streams):
    world.without_streams(*[world.first] * (not has_streams))

    world.act(world.resident, "createImage", {"name": "copy"})

    assert gzip.decompress([*world.services.glance.data.values()][-1]).decode() == world.resident
    assert bool(world.first.asked(messages.SendExport)) == has_streams


def spoil(monkeypatch, change):
    """What the source sends."""

    def send(file, stream, real=extents.send):
        parts = []
        real(file, types.SimpleNamespace(sendall=lambda data: parts.append(bytes(data))))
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
