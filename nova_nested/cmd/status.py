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
from nova_nested.common import broker, help_text
from nova_nested.common import conf as options
from nova_nested.common.exceptions import ConfigError

_DESCRIPTION = (
    "Check an installation of nova-nested, and print a remedy for each problem. The exit status "
    "is 0 if all checks pass, 1 after a warning, and 2 after a failure. The options below stand "
    "before the command."
)
_UPGRADE_DESCRIPTION = (
    "Check the configuration before the services start.\n\n"
    "Run this check after an installation or an upgrade. It reads the files of Nova and Neutron, "
    "and tries the database, the service user, the endpoints and the broker."
)
_HEALTH_DESCRIPTION = (
    "Check the services while they run.\n\n"
    "This check needs no file of Nova's API, Nova's scheduler or Neutron. To test the ML2 driver, "
    "it creates a network and a port, and deletes them again."
)
_FILES = [
    cfg.MultiStrOpt(
        "nova-conf",
        default=["/etc/nova/nova.conf"],
        metavar="FILE",
        help="For 'upgrade check': the nova.conf of nova-api and nova-scheduler (may be "
        "repeated; default: /etc/nova/nova.conf).",
    ),
    cfg.StrOpt(
        "paste",
        default="/etc/nova/api-paste.ini",
        metavar="FILE",
        help="For 'upgrade check': the api-paste.ini of nova-api (default: "
        "/etc/nova/api-paste.ini).",
    ),
    cfg.StrOpt(
        "ml2-conf",
        default="/etc/neutron/plugins/ml2/ml2_conf.ini",
        metavar="FILE",
        help="For 'upgrade check': the ml2_conf.ini of the Neutron server (default: "
        "/etc/neutron/plugins/ml2/ml2_conf.ini).",
    ),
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
# The first line of each check's docstring is shown in the manual.
CHECKS = {"upgrade": _BEFORE_STARTING, "health": _WHILE_RUNNING}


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
        for name, description in (
            ("upgrade", _UPGRADE_DESCRIPTION),
            ("health", _HEALTH_DESCRIPTION),
        ):
            command = subparsers.add_parser(
                name,
                help=description.partition("\n")[0],
                description=description,
                epilog=help_text.examples("nova-nested-status", [f"{name} check"]),
                formatter_class=help_text.Formatter,
            )
            command.add_argument(
                "check", choices=["check"], metavar="check", help="Run the checks."
            )
            command.add_argument(
                "--json", action="store_true", help="Print JSON instead of a table."
            )
            command.set_defaults(action_fn=Checks(conf, name.title(), CHECKS[name]).check)

    commands = cfg.SubCommandOpt("command", handler=add_commands, title="commands")
    conf.register_cli_opts([*_FILES, commands])
    options.parse(conf, sys.argv[1:], _DESCRIPTION)
    # The libraries would repeat each failure, with a traceback.
    logging.disable()
    broker.name_queues_after(f"nova-nested-status-{os.getuid()}")
    # It reads --json from here.
    upgradecheck.CONF = conf
    sys.exit(upgradecheck.run(conf))
