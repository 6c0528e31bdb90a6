import contextlib
import subprocess
import sys
import threading

from nova_nested.common.executor import Executor
from nova_nested.compute.worker.throttle import Throttle

LONG = 30


def test_an_executor_runs_no_more_than_its_width_and_keeps_no_thread():
    executor, go, arrived = Executor(2), threading.Event(), threading.Semaphore(0)

    def work():
        arrived.release()
        go.wait(LONG)
        return threading.current_thread()

    results = [executor.submit(work) for _ in range(5)]

    assert [arrived.acquire(timeout=t) for t in (LONG, LONG, 0.1)] == [True, True, False]
    assert not executor.wait_until_none_waits(0.1)
    go.set()
    assert executor.wait_until_none_waits(LONG)
    assert len({each.result(LONG) for each in results}) == 2
    assert executor.wait_until_empty(LONG)


def test_an_executor_outlives_work_that_fails():
    executor = Executor(1)

    assert isinstance(executor.submit(lambda: 1 / 0).exception(LONG), ZeroDivisionError)
    assert executor.submit(lambda: 7).result(LONG) == 7


def passes(throttle):
    inside = threading.Event()

    def enter():
        with throttle.passing():
            inside.set()

    threading.Thread(target=enter, daemon=True).start()
    return inside


def test_a_queue_at_the_first_throttle_holds_up_the_second():
    first = Throttle(1, LONG)
    second = Throttle(1, LONG, after=first)

    with contextlib.ExitStack() as inside:
        inside.enter_context(first.passing())
        through_first = passes(first)
        while not first.is_crowded:
            assert not through_first.wait(0.01)
        through_second = passes(second)
        assert not through_second.wait(0.1)

    assert through_first.wait(LONG) and through_second.wait(LONG)


def test_one_that_stalls_in_a_throttle_stops_counting():
    throttle = Throttle(1, longest_stay=0.05)

    with throttle.passing():
        assert passes(throttle).wait(LONG)


def test_a_process_whose_lease_runs_out_restarts(tmp_path):
    program = f"""
import pathlib, time
from nova_nested.common.lease import Watchdog
mark = pathlib.Path({str(tmp_path / "ran")!r})
print("again" if mark.exists() else "first", flush=True)
if not mark.exists():
    mark.touch()
    Watchdog(0.1).feed(time.monotonic())
    time.sleep({LONG})
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)

    assert done.stdout.split() == ["first", "again"]
