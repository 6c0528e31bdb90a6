"""A server's disk on its way between hosts."""

from nova_nested.protocol import messages


def waiting(host):
    return list((host.config.state_dir / "images").iterdir())


def test_a_server_that_is_on_its_way_is_not_advised_to_be_rebuilt(world):
    server, said = world.resident, []

    def read_console():
        said.append(world.ask(server, "os-getConsoleOutput", {}).text)

    world.second.before(messages.CreateServer, read_console)
    world.act(server, "migrate")

    assert "If it is being moved or rebuilt, try again" in said[0]
    assert "delete" not in said[0]


def test_a_disk_that_is_larger_than_the_image_cache_arrives(world):
    server, cache = world.resident, world.second.agent._images
    cache._limit = 0
    # As when another server is made or deleted there meanwhile.
    world.second.tricks[messages.CreateServer] = lambda _: cache.evict()

    world.act(server, "migrate")

    assert world.status(server) == "VERIFY_RESIZE"
    assert (world.second.disks(server), waiting(world.second)) == ({"servers": server}, [])


def test_a_move_that_fails_leaves_no_disk_waiting(world):
    world.second.fail(messages.CreateServer)

    world.act(world.resident, "migrate")

    assert world.second.asked(messages.ReceiveImage)
    assert waiting(world.second) == []
