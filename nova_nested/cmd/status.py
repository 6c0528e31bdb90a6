"""nova-nested-status upgrade check"""

import sys
from pathlib import Path

from oslo_config import cfg
from oslo_upgradecheck import upgradecheck
from oslo_upgradecheck.upgradecheck import Code, Result

from nova_nested.cmd import hooks
from nova_nested.common import conf as options
from nova_nested.common import pki
from nova_nested.common.exceptions import ConfigError
from nova_nested.db import engine, migrate, zones

_ENABLE = "Run 'nova-nested-manage cloud enable'."
_FILES = [
    cfg.MultiStrOpt(
        "nova-conf", default=["/etc/nova/nova.conf"], help="Nova's, for its API and scheduler."
    ),
    cfg.StrOpt("paste", default="/etc/nova/api-paste.ini", help="That of nova-api."),
    cfg.StrOpt("ml2-conf", default="/etc/neutron/plugins/ml2/ml2_conf.ini", help="Neutron's."),
]


class Checks(upgradecheck.UpgradeCommands):
    """The checks of our database and of the cloud's configuration."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._conf = conf

    def _schema(self) -> Result:
        try:
            migrate.require_current(engine.Database(self._conf))
        except ConfigError as error:
            return Result(Code.FAILURE, str(error))
        return Result(Code.SUCCESS)

    def _authority(self) -> Result:
        try:
            count = len(pki.read_certificates(self._conf.pki.authority_file))
        except ConfigError as error:
            return Result(Code.FAILURE, str(error))
        if count > 1:
            return Result(Code.WARNING, "A rotation is under way. Finish it with 'pki retire'.")
        return Result(Code.SUCCESS)

    def _filters(self) -> Result:
        if absent := self._absent(*self._conf.nova_conf):
            return absent
        nova = hooks.read(*map(Path, self._conf.nova_conf))
        present = {
            *nova.get("filter_scheduler", {}).get("available_filters", ()),
            *hooks.scheduler_list(nova, "enabled_filters"),
            *hooks.scheduler_list(nova, "weight_classes"),
        }
        wanted = (hooks.FILTER_LOADER, *hooks.FILTERS, hooks.WEIGHER_LOADER)
        missing = [each for each in wanted if each not in present]
        return _verdict(not missing, f"[filter_scheduler] lacks {', '.join(missing)}. {_ENABLE}")

    def _middleware(self) -> Result:
        return self._absent(self._conf.paste) or _verdict(
            hooks.is_in_every_pipeline(Path(self._conf.paste)),
            f"A pipeline of nova-api lacks the middleware. {_ENABLE}",
        )

    def _ml2_driver(self) -> Result:
        if absent := self._absent(self._conf.ml2_conf):
            return absent
        drivers = hooks.listed(hooks.read(Path(self._conf.ml2_conf)), "ml2", "mechanism_drivers")
        return _verdict(
            drivers[:1] == ["nested"], f"nested is not the first mechanism driver. {_ENABLE}"
        )

    def _default_zone(self) -> Result:
        if absent := self._absent(*self._conf.nova_conf):
            return absent
        nova = hooks.read(*map(Path, self._conf.nova_conf))
        named = hooks.listed(nova, "DEFAULT", "default_schedule_zone")
        if not named or self._schema().code is not Code.SUCCESS:
            return Result(Code.SUCCESS)
        with engine.Database(self._conf).transaction() as connection:
            untrusted = zones.find(connection, availability_zone=named[0], trusted=False)
        return _verdict(
            not untrusted,
            f"default_schedule_zone is {named[0]}, an untrusted nested zone, so servers would go "
            "there unasked. Name another.",
        )

    def _absent(self, *paths: str) -> Result | None:
        lacking = [each for each in paths if not Path(each).is_file()]
        advice = "is not here. Name the file, or run this where it is."
        return Result(Code.WARNING, f"{lacking[0]} {advice}") if lacking else None

    _upgrade_checks = (
        ("Database schema", _schema),
        ("Authority", _authority),
        ("Scheduler filters", _filters),
        ("API middleware", _middleware),
        ("ML2 driver", _ml2_driver),
        ("Default zone", _default_zone),
    )


def _verdict(holds: bool, otherwise: str) -> Result:
    return Result(Code.SUCCESS) if holds else Result(Code.FAILURE, otherwise)


def main() -> None:
    conf = options.new()
    conf.register_cli_opts(_FILES)
    upgradecheck.register_cli_options(conf, Checks(conf))
    options.parse(conf, sys.argv[1:])
    sys.exit(upgradecheck.run(conf))
