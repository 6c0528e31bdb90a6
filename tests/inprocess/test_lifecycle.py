"""The ordinary course of things, from Nova's API to a host's disk."""


def test_a_server_is_stopped_and_deleted(world):
    server, host = world.resident, world.first
    assert host.guest(server) and len(host.plugged) == 1

    world.act(server, "os-stop")
    assert (world.status(server), host.guest(server)) == ("SHUTOFF", None)

    world.owner.delete(f"/servers/{server}")
    world.run()
    assert (world.disks(server), world.neutron.ports, world.consumers(host)) == ([], {}, set())


def test_a_confirmed_move_leaves_the_disk_on_the_destination_alone(moved):
    server = moved.resident

    moved.act(server, "confirmResize")

    assert (moved.first.disks(server), moved.second.disks(server)) == ({}, {"servers": server})
    assert (moved.status(server), moved.host_of(server)) == ("ACTIVE", moved.second)


def test_a_reverted_move_leaves_the_disk_on_the_source_alone(moved):
    server = moved.resident

    moved.act(server, "revertResize")

    assert (moved.first.disks(server), moved.second.disks(server)) == ({"servers": server}, {})
    assert (moved.status(server), moved.host_of(server)) == ("ACTIVE", moved.first)


def test_a_shelved_server_comes_back_with_its_disk(world):
    server = world.resident

    world.act(server, "shelve")
    assert world.disks(server) == []
    world.act(server, "unshelve")

    assert (world.status(server), world.disks(server)) == ("ACTIVE", [server])
