"""Of several copies of the controller, one acts."""

import os
import threading
import time
from collections.abc import Callable

from oslo_log import log

from nova_nested.db import engine, leases

LOG = log.getLogger(__name__)


def acquire(
    database: engine.Database, name: str, lifetime: int, on_wait: Callable[[], None]
) -> None:
    """Return once this copy leads. It ends the process before it could ever lead no longer."""

    def holds() -> bool:
        try:
            with database.transaction() as connection:
                return leases.lead(connection, name, lifetime)
        except Exception as error:
            LOG.warning("Cannot reach the controllers' lease: %s", error)
            return False

    def renew() -> None:
        while True:
            time.sleep(lifetime / 6)
            if holds():
                renewed.set()

    def watch() -> None:
        while renewed.wait(lifetime * 2 / 3):
            renewed.clear()
        LOG.error("The controllers' lease is running out. Exiting, to be started again.")
        os._exit(1)

    while not holds():
        on_wait()
        time.sleep(1)
    renewed = threading.Event()
    for work in (renew, watch):
        threading.Thread(target=work, daemon=True).start()
