"""A service's periodic work, on futurist."""

import dataclasses
import time
from collections.abc import Callable
from typing import Any

from futurist import periodics
from oslo_log import log

from nova_nested.common import executor, threads

LOG = log.getLogger(__name__)


@dataclasses.dataclass
class Task:
    """Work that is done again `seconds` after it has ended, whether or not it has failed."""

    # Follows "Cannot" in the log.
    purpose: str
    seconds: float
    work: Callable[[], object]
    # The service is unhealthy if the work has not succeeded for this long.
    patience: float = float("inf")
    _succeeded_at: float = dataclasses.field(init=False, default_factory=lambda: time.monotonic())
    _last_failure: str | None = dataclasses.field(init=False, default=None)

    def run(self) -> None:
        try:
            self.work()
        except Exception as error:
            if repr(error) != self._last_failure:
                LOG.warning("Cannot %s: %s", self.purpose, error)
            self._last_failure = repr(error)
        else:
            self._succeeded_at, self._last_failure = time.monotonic(), None

    @property
    def is_late(self) -> bool:
        return time.monotonic() - self._succeeded_at > self.patience


class Schedule:
    """Runs tasks in threads of their own, so that one that fails or hangs holds up no other."""

    def __init__(self, *tasks: Task) -> None:
        self._tasks = tasks
        self._worker = periodics.PeriodicWorker(
            [(_declared(each), (), {}) for each in tasks],
            executor_factory=lambda: executor.Executor(len(tasks)),
            schedule_strategy="last_finished",
        )

    def start(self) -> None:
        threads.start(self._worker.start)

    def stop(self) -> None:
        self._worker.stop()

    def problem(self) -> str | None:
        """Say which work is late, for the service's health check."""
        late = [each.purpose for each in self._tasks if each.is_late]
        return f"The service cannot {late[0]}. Its log says why." if late else None


def _declared(task: Task) -> Any:
    return periodics.periodic(task.seconds)(lambda: task.run())
