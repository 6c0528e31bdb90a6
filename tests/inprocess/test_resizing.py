"""A resize on the same host, which copies nothing and loses nothing."""

import pytest

from nova_nested.protocol import messages
from tests.inprocess.machine import Killed

LARGE = {"flavorRef": "large"}


def one_host(stage):
    world = stage.empty_world()
    world.host()
    world.converge()
    world.server(with_port=True)
    return world


@pytest.fixture
def world(stage):
    return stage.world(one_host)


def inode(world):
    return (world.first.folder(world.resident) / "disk").stat().st_ino


def assert_runs(world, flavor, written, status="ACTIVE"):
    shown = world.show(world.resident)
    assert (shown["status"], shown["flavor"]["original_name"]) == (status, flavor)
    assert world.first.guest(world.resident) and len(world.first.plugged) == 1
    assert world.disks(world.resident) == [written] * (1 if status == "ACTIVE" else 2)


@pytest.mark.parametrize(("end", "flavor"), [("confirmResize", "large"), ("revertResize", "small")])
def test_the_disk_stays_where_it_is_with_what_was_written_since(world, end, flavor):
    before = inode(world)

    world.act(world.resident, "resize", LARGE)
    assert_runs(world, "large", world.resident, "VERIFY_RESIZE")
    world.write(world.resident, "newer")
    world.act(world.resident, end)

    assert_runs(world, flavor, "newer")
    assert inode(world) == before
    assert world.first.asked(messages.BeginExport | messages.ReceiveImage) == []


def test_a_revert_is_refused_while_the_files_do_not_fit_the_old_disk(world):
    world.act(world.resident, "resize", LARGE)
    world.write(world.resident, "too much")

    world.act(world.resident, "revertResize")

    assert_runs(world, "large", "too much", "VERIFY_RESIZE")
    assert "keeps its new size. Its files do not fit" in world.errors(world.resident)
    world.write(world.resident, "less")
    world.act(world.resident, "revertResize")
    assert_runs(world, "small", "less")


def test_a_server_that_fails_to_arrive_comes_back_even_if_its_disk_cannot_shrink(world):
    def fail_late(request):
        world.first.agent.answer(request, None)
        return messages.Failure(messages.Cause.HOST, "it broke")

    world.write(world.resident, "too much")
    world.first.tricks[messages.ResizeServer] = fail_late

    world.act(world.resident, "resize", LARGE)

    assert_runs(world, "small", "too much")


@pytest.mark.parametrize("is_done", [False, True], ids=["before", "after"])
@pytest.mark.parametrize(
    ("request_kind", "end", "flavor"),
    [
        (messages.ResizeServer, None, "small"),
        (messages.UndoResize, "revertResize", "small"),
        (messages.BringBack, "revertResize", "small"),
        (messages.DropAside, "confirmResize", "large"),
    ],
)
def test_a_power_cut_at_any_step_loses_nothing(world, request_kind, end, flavor, is_done):
    host, server = world.first, world.resident

    def cut_power(request):
        del host.tricks[request_kind]
        if is_done:
            host.agent.answer(request, None)
        host.power_off()
        raise Killed

    if end:
        world.act(server, "resize", LARGE)
    world.write(server, "newest")
    host.tricks[request_kind] = cut_power
    world.act(server, *([end] if end else ["resize", LARGE]))
    host.start_agent()
    world.restart()
    world.run()
    world.settle()

    assert_runs(world, flavor, "newest")


def test_an_agent_that_cannot_resize_in_place_gets_a_copy(world):
    world.first.describe_as(capabilities=(*messages.BASE_CAPABILITIES, "streams"))
    world.converge()

    world.act(world.resident, "resize", LARGE)
    world.act(world.resident, "revertResize")

    assert_runs(world, "small", world.resident)
    assert world.first.asked(messages.ResizeServer | messages.UndoResize) == []
