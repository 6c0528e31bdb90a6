"""States that many tests start from. Each is built once."""

from unittest import mock

from nova_nested.common import lineage
from nova_nested.db import tunnels

NO_RESERVES = {"reserved_memory_mb": 0, "reserved_disk_gb": 0, "memory_ratio": 9, "disk_ratio": 9}


def one_server(stage):
    world = stage.empty_world()
    world.host()
    world.converge()
    world.server(with_port=True)
    world.host()
    world.converge()
    return world


def two_servers(stage):
    world = stage.world(one_server)
    world.server(with_port=True, on=world.first)
    return world


def unconfirmed_move(stage):
    world = stage.world(one_server)
    world.act(world.resident, "migrate")
    return world


def trunk_host(stage):
    world = stage.world(one_server)
    # A parent that is itself a child gets no trunk, so this one is made to look like the cloud's.
    with mock.patch.object(lineage, "depth_on", lambda *_: 1):
        world.host(parent_id=world.resident, **NO_RESERVES)
    world.converge()
    return world


def parent_with_child(stage):
    world = stage.world(trunk_host)
    world.server(on=world.machines[2])
    return world


def tunnel_hosts(stage):
    world = stage.empty_world()
    world.database.run(tunnels.keep_alive, "north", 3600)
    for _ in range(2):
        world.host(wanted_attachment="tunnel")
    world.converge()
    return world
