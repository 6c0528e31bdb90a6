"""nova-nested-controller"""

import signal
import socket
import sys
import threading
import time
import uuid

import prometheus_client
from oslo_log import log

from nova_nested.cloud import rest
from nova_nested.common import broker, monitoring, notify, periodic, reports, wake, worker_rpc
from nova_nested.common import conf as options
from nova_nested.common.exceptions import ConfigError
from nova_nested.controller import leadership, loop
from nova_nested.controller.backups import backup_manager
from nova_nested.db import engine, migrate

LOG = log.getLogger(__name__)

_PASSES = prometheus_client.Histogram("nested_controller_pass_seconds", "How long a pass takes")
_SOON = 1
_LONGEST_PASS = 300
_DESCRIPTION = (
    "Run the controller, which makes Nova, Placement and Neutron match what the API has recorded. "
    "It also carries out drains, healing, pools and backup schedules. If several copies run, one "
    "leads and the others stand by. The settings come from /etc/nova-nested/nova-nested.conf, or "
    "from --config-file."
)


class _Pulse:
    def __init__(self, patience: float) -> None:
        self._patience = patience
        self.beat()

    def beat(self) -> None:
        self._last = time.monotonic()

    def problem(self) -> str | None:
        is_late = time.monotonic() - self._last > self._patience
        return "No pass over the zones has succeeded lately. Read the log." if is_late else None


def main() -> None:
    conf = options.load_with_logging(sys.argv[1:], description=_DESCRIPTION)
    settings = conf.controller
    # The same after a restart, so that a copy need not wait for its own lease to run out.
    name = uuid.uuid5(uuid.NAMESPACE_URL, f"{socket.gethostname()}:{settings.monitor_port}")
    broker.name_queues_after(f"nova-nested-controller-{name.hex[:8]}")
    engine.wait_at_start(conf)
    try:
        database = engine.Database(conf)
        migrate.require_current(database)
        notifier = notify.Notifier(conf, "nova-nested-controller")
        cloud, measure = rest.Cloud(conf), worker_rpc.Client(conf).measure
        controller = loop.Controller(conf, database, cloud, notifier, measure)
    except ConfigError as error:
        sys.exit(str(error))

    # Every step is safe to interrupt, so there is nothing to finish on the way out.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    reports.enable(conf)
    woken = threading.Event()
    wake.listen(conf, socket.gethostname(), woken.set)
    LOG.info("The controller is running")
    pulse = _Pulse(max(_LONGEST_PASS, 3 * settings.resync_interval))
    monitoring.serve(settings, pulse.problem)
    leadership.acquire(database, str(name), settings.lease_lifetime, pulse.beat)
    LOG.info("This copy of the controller leads")
    advance = backup_manager.BackupManager(database, cloud, notifier).advance
    periodic.Schedule(periodic.Task("see to backups", backup_manager.PASS_SECONDS, advance)).start()
    while True:
        woken.clear()
        waiting = False
        try:
            with _PASSES.time():
                waiting = controller.converge(follows_changes=True)
            pulse.beat()
        except Exception:
            LOG.exception("A pass failed")
        woken.wait(_SOON if waiting else settings.resync_interval)
