"""nova-nested-api: the API under gunicorn."""

import sys
from typing import Any

from gunicorn import arbiter
from gunicorn.app import base
from oslo_config import cfg
from oslo_utils import netutils

from nova_nested.api import app
from nova_nested.common import conf as options
from nova_nested.common.exceptions import ConfigError

_THREADS = 8
_DESCRIPTION = (
    "Serve the API of nova-nested, which records zones, hosts, pools and backups. It serves plain "
    "HTTP at [api] bind_host and bind_port, for a TLS proxy. Any number of copies may run. The "
    "settings come from /etc/nova-nested/nova-nested.conf, or from --config-file."
)


class _Server(base.BaseApplication):
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._conf = conf
        super().__init__()

    def load_config(self) -> None:
        api = self._conf.api
        self.cfg.set("bind", f"{netutils.escape_ipv6(api.bind_host)}:{api.bind_port}")
        self.cfg.set("workers", api.workers)
        self.cfg.set("threads", _THREADS)
        # Closing an idle connection races with the next request of a client that polls.
        self.cfg.set("keepalive", 0)
        if "control_socket_disable" in self.cfg.settings:
            self.cfg.set("control_socket_disable", True)

    def load(self) -> Any:
        try:
            return app.from_config(self._conf)
        except ConfigError as error:
            print(error, file=sys.stderr)
            # This status stops gunicorn from starting the worker again.
            sys.exit(arbiter.Arbiter.APP_LOAD_ERROR)


def main() -> None:
    _Server(options.load_with_logging(sys.argv[1:], description=_DESCRIPTION)).run()
