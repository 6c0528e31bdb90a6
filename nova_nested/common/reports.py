"""Guru Meditation Reports: on SIGUSR2 a service writes its threads and options to stderr."""

import types

from oslo_config import cfg
from oslo_reports import guru_meditation_report, opts

import nova_nested

_VERSION = types.SimpleNamespace(
    vendor_string=lambda: "nova-nested",
    product_string=lambda: "nova-nested",
    version_string_with_package=lambda: nova_nested.__version__,
)


def enable(conf: cfg.ConfigOpts) -> None:
    """Call it from the main thread."""
    opts.set_defaults(conf)
    guru_meditation_report.TextGuruMeditation.setup_autorun(_VERSION, conf=conf)
