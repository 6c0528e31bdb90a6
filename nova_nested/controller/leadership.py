"""Of several copies of the controller, one acts."""

import threading
import time
from collections.abc import Callable

from oslo_log import log

from nova_nested.common import watchdog
from nova_nested.db import engine, leases

LOG = log.getLogger(__name__)


def acquire(
    database: engine.Database, name: str, lifetime: int, on_wait: Callable[[], None]
) -> None:
    """Return once this copy leads. It restarts before it could ever lead no longer."""
    dog = watchdog.Watchdog(lifetime)

    def holds() -> bool:
        asked_at = time.monotonic()
        try:
            leads = database.run(leases.lead, name, lifetime)
        except Exception as error:
            LOG.warning("Cannot reach the controllers' lease: %s", error)
            return False
        if leads:
            dog.feed(asked_at)
        return leads

    def renew() -> None:
        while True:
            time.sleep(lifetime / 6)
            holds()

    while not holds():
        on_wait()
        time.sleep(1)
    threading.Thread(target=renew, daemon=True).start()
