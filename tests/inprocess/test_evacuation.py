"""An evacuation rebuilds each server once, and leaves one copy of it."""

import contextlib
import sqlite3

import pytest
from nova import context, objects

from nova_nested.protocol import messages


class Crash(BaseException):
    """Raised within the worker, it ends the operation there."""


@pytest.fixture
def lost(world):
    """As `world`, with a third host, and with the first one lost."""
    world.host()
    world.converge()
    world.lose(world.first)
    return world


@pytest.fixture
def wait(stage):
    """Nova's records of moves and servers grow older by a number of minutes."""

    def age(minutes):
        with contextlib.closing(sqlite3.connect(stage.folder / "cell1")) as cell, cell:
            for table, column in (("migrations", "created_at"), ("instances", "updated_at")):
                # Without the fraction, Nova's paging would find its marker again a thousand times.
                earlier = f"datetime({column}, '-{minutes} minutes') || '.000000'"
                cell.execute(f"UPDATE {table} SET {column} = {earlier}")

    return age


def evacuate(world):
    """Have the controller ask Nova. Nothing is carried out yet."""
    world.api.ok(f"POST /v1/hosts/{world.first.id}/evacuate")
    for _ in range(2):
        world.controller.converge()


def evacuations(world):
    found = world.admin.get(f"/os-migrations?instance_uuid={world.resident}").json()
    return [each["status"] for each in found["migrations"]]


def copies(world):
    return [each for each in world.machines if each.guest(world.resident)]


def evacuate_again(world, to):
    """As an administrator can, while another evacuation is under way."""
    world.ask(world.resident, "os-resetState", {"state": "error"})
    assert world.ask(world.resident, "evacuate", {"host": to.name}).ok


def test_a_server_is_evacuated_once_however_long_its_rebuild_waits(lost):
    evacuate(lost)

    for _ in range(3):
        lost.controller.converge()
    assert evacuations(lost) == ["accepted"]

    lost.converge()
    assert (lost.status(lost.resident), copies(lost)) == ("ACTIVE", [lost.host_of(lost.resident)])


def test_asking_again_leaves_an_evacuation_that_is_under_way_alone(lost, wait):
    evacuate(lost)
    lost.broker.deliver(until="rebuild_instance")
    wait(1)

    evacuate(lost)

    assert evacuations(lost) == ["accepted"]


def test_an_evacuation_whose_message_is_lost_is_asked_for_again_and_its_old_copy_goes(lost, wait):
    evacuate(lost)
    lost.broker.waiting.clear()
    wait(60)

    lost.converge()
    lost.converge()
    assert "Emptying" not in lost.conditions(lost.first)
    lost.first.start_agent()
    lost.settle()

    assert copies(lost) == [lost.host_of(lost.resident)] != [lost.first]
    # Nova would not delete the service of a host that has an open migration.
    assert sorted(evacuations(lost)) == ["completed", "error"]


def test_an_evacuation_goes_on_after_its_worker_has_crashed(lost, wait):
    def crash(request):
        raise Crash

    evacuate(lost)
    for each in lost.machines[1:]:
        each.tricks[messages.CreateServer] = crash
    with pytest.raises(Crash):
        lost.broker.deliver()
    for each in lost.machines:
        each.tricks.clear()

    lost.restart()
    lost.settle()
    wait(1)
    lost.converge()
    lost.converge()

    assert (lost.status(lost.resident), copies(lost)) == ("ACTIVE", [lost.host_of(lost.resident)])
    assert [each for each in lost.machines if lost.consumers(each)] == copies(lost)


def test_an_evacuation_that_comes_after_another_has_ended_changes_nothing(lost):
    _, slow, quick = lost.machines
    evacuate_again(lost, to=slow)
    lost.broker.consumers["conductor"](lost.broker.waiting.popleft())
    (late,) = (each for each in lost.broker.waiting if each.queue.endswith(slow.name))
    lost.broker.waiting.remove(late)
    evacuate_again(lost, to=quick)
    lost.run()

    lost.broker.waiting.append(late)
    lost.settle()

    assert (lost.status(lost.resident), copies(lost)) == ("ACTIVE", [quick])
    assert lost.consumers(slow) == set()


def test_an_evacuation_that_is_overtaken_removes_the_copy_that_it_has_made(lost):
    _, slow, quick = lost.machines

    def overtake(request):
        del slow.tricks[messages.CreateServer]
        evacuate_again(lost, to=quick)
        lost.broker.deliver()

    slow.tricks[messages.CreateServer] = overtake
    evacuate_again(lost, to=slow)

    lost.broker.deliver()

    assert copies(lost) == [lost.host_of(lost.resident)] == [quick]


def test_a_server_that_is_deleted_during_its_evacuation_leaves_no_copy(lost):
    _, destination, _ = lost.machines
    path = f"/servers/{lost.resident}"
    destination.before(messages.CreateServer, lambda: lost.owner.delete(path))
    evacuate_again(lost, to=destination)

    lost.broker.deliver()

    assert (lost.status(lost.resident), copies(lost)) == ("DELETED", [])


def test_of_two_evacuations_that_both_succeed_the_earlier_ones_copy_goes(lost):
    source, earlier, later = lost.machines
    evacuate_again(lost, to=earlier)
    lost.run()
    # As the second evacuation saw the server, before the first had noted its arrival.
    server = objects.Instance.get_by_uuid(context.get_admin_context(), lost.resident)
    server.host = source.name
    server.save()
    evacuate_again(lost, to=later)

    lost.settle()

    assert copies(lost) == [lost.host_of(lost.resident)] == [later]
