"""nova-nested-status upgrade check, and health check"""

import functools
import logging
import os
import sys
from collections.abc import Mapping
from typing import Any

from oslo_config import cfg
from oslo_upgradecheck import upgradecheck
from oslo_upgradecheck.upgradecheck import Code, Result

from nova_nested.cloud import rest
from nova_nested.cmd.checks import access, base, files, running
from nova_nested.common import broker
from nova_nested.common import conf as options
from nova_nested.common.exceptions import ConfigError

_FILES = [
    cfg.MultiStrOpt(
        "nova-conf", default=["/etc/nova/nova.conf"], help="Nova's, for its API and scheduler."
    ),
    cfg.StrOpt("paste", default="/etc/nova/api-paste.ini", help="That of nova-api."),
    cfg.StrOpt("ml2-conf", default="/etc/neutron/plugins/ml2/ml2_conf.ini", help="Neutron's."),
]
_OWN = {"Database schema": files.schema, "Authority": files.authority}
_ACCESS = {
    "Service user": access.service_user,
    "Endpoints": access.endpoints,
    "Token validation": access.tokens,
    "Broker": access.own_broker,
    "Nova's conductor": access.conductor,
    "Bare metal": access.bare_metal,
}
_BEFORE_STARTING = {
    **_OWN,
    "Scheduler filters": files.filters,
    "API middleware": files.middleware,
    "ML2 driver": files.ml2_driver,
    "Agents": files.agents,
    "Agent package": files.agent_package,
    "Default zone": files.default_zone,
    "New services": files.new_services,
    **_ACCESS,
}
_WHILE_RUNNING = {
    **_OWN,
    **_ACCESS,
    "Scheduler filters": running.filters,
    "API middleware": running.middleware,
    "ML2 driver": running.ml2_driver,
    "API": running.api,
    "Services": running.services,
    "Tunnel services": running.tunnel_services,
}


class Checks(upgradecheck.UpgradeCommands):
    """Some checks, in the table and with the exit status that every OpenStack service has."""

    def __init__(self, conf: cfg.ConfigOpts, title: str, checks: Mapping[str, base.Check]) -> None:
        self.display_title = f"{title} Check Results"
        self._upgrade_checks = tuple(
            (name, functools.partial(_result, conf, check)) for name, check in checks.items()
        )


def _result(conf: cfg.ConfigOpts, check: base.Check, commands: object) -> Result:
    try:
        found = list(check(conf))
    except (ConfigError, rest.CloudError) as error:
        return base.failure(str(error))
    details = " ".join(str(each.details) for each in found)
    return Result(max((each.code for each in found), default=Code.SUCCESS), details or None)


def main() -> None:
    conf = options.new()

    def add_commands(subparsers: Any) -> None:
        for name, checks, summary in (
            ("upgrade", _BEFORE_STARTING, "before the services start: the files, and access"),
            ("health", _WHILE_RUNNING, "while they run: access, the hooks, and the services"),
        ):
            command = subparsers.add_parser(name, help=summary)
            command.add_argument("check", choices=["check"])
            command.add_argument("--json", action="store_true", help="instead of a table")
            command.set_defaults(action_fn=Checks(conf, name.title(), checks).check)

    conf.register_cli_opts([*_FILES, cfg.SubCommandOpt("command", handler=add_commands)])
    options.parse(conf, sys.argv[1:])
    # The libraries would repeat each failure, with a traceback.
    logging.disable()
    broker.name_queues_after(f"nova-nested-status-{os.getuid()}")
    # It reads --json from here.
    upgradecheck.CONF = conf
    sys.exit(upgradecheck.run(conf))
