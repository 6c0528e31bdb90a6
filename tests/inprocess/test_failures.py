"""An operation is finished or undone, and a failure shows where the user looks."""

import pytest

from nova_nested.protocol import messages
from tests.inprocess.machine import Killed


def test_a_server_that_a_snapshot_froze_runs_again_after_the_agent_is_killed(world):
    server, host = world.resident, world.first

    def die(*arguments):
        raise Killed

    host.runtime.unpause = die
    world.act(server, "createImage", {"name": "copy"})
    assert host.guest(server).is_paused

    host.start_agent()

    assert not host.guest(server).is_paused


@pytest.mark.parametrize("moment", [messages.ReceiveImage, messages.CreateServer])
def test_a_server_that_is_deleted_while_its_disk_arrives_stays_deleted(world, moment):
    server = world.resident
    world.second.before(
        moment, lambda: (world.owner.delete(f"/servers/{server}"), world.broker.deliver())
    )

    world.act(server, "migrate")
    assert (world.status(server), world.second.guest(server)) == ("DELETED", None)
    world.settle()

    assert (world.disks(server), world.consumers(world.first)) == ([], set())


def test_a_move_that_fails_on_arrival_goes_back_and_says_why(world):
    world.second.fail(messages.CreateServer, words="the disk is full")

    world.act(world.resident, "migrate")

    assert (world.status(world.resident), world.host_of(world.resident)) == ("ACTIVE", world.first)
    assert "migrate: The server did not arrive" in world.errors(world.resident)
    assert "the disk is full" in world.errors(world.resident)


@pytest.mark.parametrize("lost", ["resize_instance", "finish_resize"])
def test_a_move_whose_message_is_lost_is_undone_and_says_so(world, lost):
    world.broker.losing.add(lost)
    world.act(world.resident, "migrate")

    world.settle()

    assert (world.status(world.resident), world.disks(world.resident)) == (
        "ACTIVE",
        [world.resident],
    )
    assert "migrate: The move was stuck" in world.errors(world.resident)


@pytest.mark.parametrize("how", ["SOFT", "HARD"])
def test_a_reboot_on_a_host_that_is_off_fails_and_says_why(world, how):
    world.first.power_off()

    world.act(world.resident, "reboot", {"type": how})

    assert "reboot: The delegated host is not connected" in world.errors(world.resident)
    assert world.status(world.resident) == "ACTIVE"


def test_a_reboot_that_cannot_start_the_server_again_ends_in_error(world):
    world.first.fail(messages.StartServer)

    world.act(world.resident, "reboot", {"type": "HARD"})

    assert "it broke" in world.show(world.resident)["fault"]["message"]


def test_a_rebuild_that_fails_keeps_its_allocation_and_can_be_tried_again(world):
    server, image = world.resident, {"imageRef": world.services.glance.container}
    world.first.fail(messages.CreateServer)

    world.act(server, "rebuild", image)
    assert (world.status(server), world.consumers(world.first)) == ("ERROR", {server})

    del world.first.tricks[messages.CreateServer]
    world.act(server, "rebuild", image)
    assert (world.status(server), world.consumers(world.first)) == ("ACTIVE", {server})


def test_an_evacuation_that_fails_holds_nothing_on_its_destination(world):
    world.lose(world.first)
    world.second.fail(messages.CreateServer)

    world.act(world.resident, "evacuate", {})

    assert world.status(world.resident) == "ERROR"
    assert [world.consumers(each) for each in world.machines] == [{world.resident}, set()]


def test_the_servers_of_a_lost_host_show_it_until_it_returns(world):
    server = world.resident

    world.lose(world.first)
    assert world.show(server)["OS-EXT-STS:power_state"] == 0
    assert "host-disconnected: The delegated host" in world.errors(server)

    world.first.start_agent()
    world.run()
    assert world.show(server)["OS-EXT-STS:power_state"] == 1


@pytest.mark.parametrize(
    ("action", "arguments"), [("reboot", {"type": "HARD"}), ("os-stop", None), ("shelve", None)]
)
def test_an_action_that_needs_a_host_that_is_down_is_refused(world, action, arguments):
    world.lose(world.first)

    response = world.ask(world.resident, action, arguments)

    assert (response.status_code, world.show(world.resident)["OS-EXT-STS:task_state"]) == (
        409,
        None,
    )
    assert "not connected" in response.text


def test_a_volume_is_not_attached_while_its_host_is_down(world):
    path = f"/servers/{world.resident}/os-volume_attachments"
    body = {"json": {"volumeAttachment": {"volumeId": world.resident}}, "raise_exc": False}
    world.lose(world.first)

    assert "not connected" in world.owner.post(path, **body).text


@pytest.mark.parametrize(
    ("action", "request_kind", "status"),
    [("suspend", messages.PauseServer, "ACTIVE"), ("resume", messages.StartServer, "SUSPENDED")],
)
def test_a_suspend_or_resume_that_fails_can_be_tried_again(world, action, request_kind, status):
    if action == "resume":
        world.act(world.resident, "suspend")
    world.first.fail(request_kind)

    world.act(world.resident, action)

    assert world.status(world.resident) == status
    assert f"{action}: The delegated host says: it broke" in world.errors(world.resident)


def test_a_host_that_is_short_of_disk_is_closed_and_refuses_to_write(world):
    world.first.fill_disk()

    world.converge()
    world.act(world.resident, "createImage", {"name": "copy"})
    assert "DiskPressure" in world.conditions(world.first)
    assert "Free some" in world.errors(world.resident)

    world.first.fill_disk(False)
    world.converge()
    assert world.conditions(world.first) == {}
