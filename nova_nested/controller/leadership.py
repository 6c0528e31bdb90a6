"""The election by which only one of the controller's copies acts."""

import time
from collections.abc import Callable

from oslo_log import log

from nova_nested.common import lease
from nova_nested.db import engine, leases

LOG = log.getLogger(__name__)


def acquire(
    database: engine.Database, name: str, lifetime: int, on_wait: Callable[[], None]
) -> None:
    """Return once this copy leads. It restarts before it could ever lead no longer."""
    own = lease.Lease(
        lambda: database.run(leases.lead, name, lifetime), lifetime, lease.Watchdog(lifetime)
    )
    while True:
        try:
            if own.renew():
                break
        except Exception as error:
            LOG.warning("Cannot reach the controllers' lease: %s", error)
        on_wait()
        time.sleep(1)
    own.keep()
