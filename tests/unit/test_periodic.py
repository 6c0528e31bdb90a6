"""The periodic work of a service, and of the agent."""

import threading

import pytest

from nova_nested.agent import config
from nova_nested.agent.network import network_watch
from nova_nested.agent.system import background
from nova_nested.common import periodic

LONG = 30


def test_a_task_that_fails_or_hangs_runs_on_and_holds_up_no_other():
    failures, others, released = threading.Semaphore(0), threading.Semaphore(0), threading.Event()

    def fail():
        failures.release()
        raise OSError("broken")

    schedule = periodic.Schedule(
        periodic.Task("fail", 0.01, fail),
        periodic.Task("hang", 0.01, released.wait),
        periodic.Task("count", 0.01, others.release),
    )
    schedule.start()
    try:
        assert all(each.acquire(timeout=LONG) for each in (failures, others) * 3)
    finally:
        schedule.stop()
        released.set()


def test_a_task_that_has_not_succeeded_for_long_makes_its_service_unhealthy(monkeypatch, caplog):
    now, errors = [0], [OSError("broken"), OSError("broken")]
    monkeypatch.setattr(periodic.time, "monotonic", lambda: now[0])

    def work():
        if errors:
            raise errors.pop()

    task = periodic.Task("cut streams", 1, work, patience=60)
    schedule = periodic.Schedule(task)
    task.run()
    assert schedule.problem() is None

    now[0] = 61
    task.run()
    assert "cannot cut streams" in schedule.problem()
    assert caplog.text.count("Cannot cut streams: broken") == 1

    task.run()
    assert schedule.problem() is None


class Stop(BaseException):
    """Ends a loop that is meant to outlast every error."""


def failing_then_stopping():
    errors = iter([KeyError("unforeseen"), Stop()])

    def work(*arguments):
        raise next(errors)

    return work


def test_the_agent_repairs_ports_again_after_an_unforeseen_error(monkeypatch, caplog):
    monkeypatch.setattr(network_watch, "_SHORTEST_WAIT", 0)
    monkeypatch.setattr(network_watch, "_LONGEST_WAIT", 0)
    monkeypatch.setattr(network_watch, "_GROUPS", {})

    with pytest.raises(Stop):
        network_watch.watch_forever(config.Config(), failing_then_stopping(), lambda: None)

    assert "Cannot check the servers' ports: 'unforeseen'" in caplog.text


def test_the_agent_polls_again_after_an_unforeseen_error(caplog):
    with pytest.raises(Stop):
        background.repeat("check the disk", failing_then_stopping(), seconds=0)

    assert "'unforeseen'" in caplog.text
