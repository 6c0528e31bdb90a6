"""oslo.messaging's transports, made to work on options that are not the global ones."""

import os
import socket
import tempfile
from typing import Any

from oslo_config import cfg

EXCHANGE = "nova-nested"


def name_queues_after(process: str) -> None:
    """With `use_queue_manager`, two processes of one name would take each other's replies.

    These outrank the files, which may be copies of a compute node's and hold its names.
    """
    os.environ["OS_OSLO_MESSAGING_RABBIT__HOSTNAME"] = socket.gethostname()
    os.environ["OS_OSLO_MESSAGING_RABBIT__PROCESSNAME"] = process


def rpc_transport(conf: cfg.ConfigOpts) -> Any:
    # The worker has to choose Nova's kind of threads before these are imported.
    import oslo_messaging
    from oslo_concurrency import lockutils
    from oslo_messaging._metrics import client as metrics

    # Some of its releases register these on the global options, and read them from ours.
    conf.register_opts(metrics.oslo_messaging_metrics, "oslo_messaging_metrics")
    # The queue manager takes a file lock, whose folder it reads from the global options.
    lockutils.set_defaults(tempfile.gettempdir())
    return oslo_messaging.get_rpc_transport(conf)
