"""A server that has started is kept, whichever of the conductor's last answers is lost."""

import oslo_messaging
import pytest
from nova import objects
from nova.compute import utils as compute_utils


@pytest.fixture
def lose(monkeypatch):
    """Make the first fitting call time out, with or without its effect."""
    lost = []

    def arrange(owner, name, fits=lambda *arguments: True, *, is_done=True, meanwhile=list):
        real = getattr(owner, name)

        def call(*arguments, **options):
            if lost or not fits(*arguments):
                return real(*arguments, **options)
            lost.append(name)
            if is_done:
                real(*arguments, **options)
            meanwhile()
            raise oslo_messaging.MessagingTimeout("No answer")

        monkeypatch.setattr(owner, name, call)

    yield arrange
    assert lost


def is_started(instance):
    return instance.vm_state == "active"


def assert_is_whole(world, server):
    world.settle()
    shown, host = world.show(server), world.host_of(server)
    assert (shown["status"], shown["OS-EXT-STS:task_state"]) == ("ACTIVE", None)
    assert (world.disks(server), bool(shown["addresses"])) == ([server], True)
    assert host.guest(server)
    assert server in world.consumers(host)


@pytest.mark.parametrize("is_done", [True, False], ids=["the answer", "the request"])
def test_a_build_whose_last_save_is_lost_keeps_its_server(world, lose, is_done):
    lose(objects.Instance, "save", is_started, is_done=is_done)

    assert_is_whole(world, world.server(with_port=True))


def test_a_build_whose_notification_fails_keeps_its_server(world, lose):
    lose(compute_utils, "notify_about_instance_create", lambda _, server, *rest: is_started(server))

    assert_is_whole(world, world.server(with_port=True))


def test_a_build_whose_event_is_not_closed_keeps_its_allocation(world, lose):
    def is_of_the_build(context, server, event, *rest):
        return event == "compute__do_build_and_run_instance"

    lose(objects.InstanceActionEvent, "event_finish_with_failure", is_of_the_build)

    assert_is_whole(world, world.server(with_port=True))


def test_what_was_asked_while_the_answer_was_awaited_is_carried_out(world, lose):
    lose(
        objects.Instance,
        "save",
        is_started,
        meanwhile=lambda: world.ask(world.servers[-1], "os-stop"),
    )

    server = world.request_server()
    world.broker.deliver()

    assert world.status(server) == "SHUTOFF"


@pytest.mark.parametrize("is_done", [True, False], ids=["the answer", "the request"])
def test_a_server_that_is_deleted_while_the_answer_is_awaited_goes(world, lose, is_done):
    def delete():
        world.owner.delete(f"/servers/{world.servers[-1]}")

    lose(objects.Instance, "save", is_started, is_done=is_done, meanwhile=delete)

    server = world.request_server(with_port=True, on=world.second)
    world.broker.deliver()
    world.settle()

    assert (world.status(server), world.second.guest(server)) == ("DELETED", None)
    assert world.consumers(world.second) == set()


def test_a_build_that_loses_an_answer_before_its_server_starts_still_fails(world, lose):
    lose(objects.Instance, "save", lambda server: server.task_state == "spawning")

    server = world.request_server(on=world.second)
    world.broker.deliver()

    assert (world.status(server), world.consumers(world.second)) == ("ERROR", set())
