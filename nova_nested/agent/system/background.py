"""The agent's work in the background."""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator
from typing import TypeVarTuple

from nova_nested.agent.errors import AgentError

LOG = logging.getLogger(__name__)

Arguments = TypeVarTuple("Arguments")


def start(work: Callable[[*Arguments], object], *arguments: *Arguments) -> None:
    """Do the work in a thread that does not keep the agent from ending."""
    threading.Thread(target=work, args=arguments, daemon=True).start()


@contextlib.contextmanager
def logged(purpose: str) -> Iterator[None]:
    """Log a failure and go on, so that it stops neither other servers nor the next round."""
    try:
        yield
    except Exception as error:
        is_foreseen = isinstance(error, AgentError | OSError)
        LOG.error("Cannot %s: %s", purpose, error, exc_info=not is_foreseen)
