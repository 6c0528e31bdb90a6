"""The agent's periodic work, whose failures are logged."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator

from nova_nested.agent.errors import AgentError

LOG = logging.getLogger(__name__)

_POLL_SECONDS = 2


@contextlib.contextmanager
def logged(purpose: str) -> Iterator[None]:
    """Log a failure and go on, so that it stops neither other servers nor the next round."""
    try:
        yield
    except Exception as error:
        is_foreseen = isinstance(error, AgentError | OSError)
        LOG.error("Cannot %s: %s", purpose, error, exc_info=not is_foreseen)


def repeat(purpose: str, work: Callable[[], None], seconds: float = _POLL_SECONDS) -> None:
    while True:
        time.sleep(seconds)
        with logged(purpose):
            work()
