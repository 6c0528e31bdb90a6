"""Guru Meditation Reports: on SIGUSR2 a service writes its threads and options to stderr."""

import codecs
import gc
import logging
import signal
import sys
import types

from oslo_config import cfg
from oslo_reports import report
from oslo_reports.generators import conf as configuration
from oslo_reports.generators import process, threading

import nova_nested

LOG = logging.getLogger(__name__)


def enable(conf: cfg.ConfigOpts) -> None:
    """Call it from the main thread.

    The stock report would show Nova's options, and its search for green threads fails on kombu's
    dead weak references.
    """

    def write(number: int, frame: types.FrameType | None) -> None:
        # Python 3.11 can deadlock if it collects garbage while it lists the threads.
        gc.disable()
        # An error here would be raised in the main thread, and end the service.
        try:
            made = report.TextReport(f"Guru Meditation of nova-nested {nova_nested.__version__}")
            made.add_section("Threads", threading.ThreadReportGenerator(frame))
            made.add_section("Processes", process.ProcessReportGenerator())
            made.add_section("Configuration", configuration.ConfigReportGenerator(conf))
            print(made.run(), file=sys.stderr, flush=True)
        except Exception:
            LOG.exception("Cannot write the report")
        finally:
            gc.enable()

    # Jinja loads it late, when a gateway that has left root may not reach Python's files.
    codecs.lookup("unicode-escape")
    signal.signal(signal.SIGUSR2, write)
