"""nova-nested-controller"""

import signal
import socket
import sys
import threading

from oslo_log import log

from nova_nested import conf as options
from nova_nested import notify, wake
from nova_nested.cloud import rest
from nova_nested.controller import loop
from nova_nested.db import engine, migrate

LOG = log.getLogger(__name__)

_SOON = 1


def main() -> None:
    conf = options.load_with_logging(sys.argv[1:])
    try:
        database = engine.Database(conf)
        migrate.require_current(database)
        notifier = notify.Notifier(conf, "nova-nested-controller")
        controller = loop.Controller(conf, database, rest.Cloud(conf), notifier)
    except options.ConfigError as error:
        sys.exit(str(error))

    # Every step is safe to interrupt, so there is nothing to finish on the way out.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    woken = threading.Event()
    # Starting blocks while the broker is down, and the timer must not wait for that.
    listener = wake.listener(conf, socket.gethostname(), woken.set)
    threading.Thread(target=listener.start, daemon=True).start()
    LOG.info("The controller is running")
    while True:
        woken.clear()
        waiting = False
        try:
            waiting = controller.converge()
        except Exception:
            LOG.exception("A pass failed")
        woken.wait(_SOON if waiting else conf.controller.resync_interval)
