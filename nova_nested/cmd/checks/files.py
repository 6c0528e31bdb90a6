"""Checks of our database and authority, and of what Nova's and Neutron's files say."""

from pathlib import Path

from oslo_config import cfg

import nova_nested
from nova_nested.cmd import hooks
from nova_nested.cmd.checks.base import Findings, failure, note, warning
from nova_nested.common import agent_packages, pki
from nova_nested.db import engine, hosts, migrate, zones

_ENABLE = "Run 'nova-nested-manage cloud enable'."
_FALSE = ("false", "0", "no", "off")


def schema(conf: cfg.ConfigOpts) -> Findings:
    """Check that the database answers, and that its tables are up to date."""
    migrate.require_current(engine.Database(conf))
    yield from ()


def authority(conf: cfg.ConfigOpts) -> Findings:
    """Check that the certificate authority is readable, and that no rotation is unfinished."""
    if len(pki.read_certificates(conf.pki.authority_file)) > 1:
        yield warning(
            "A rotation of the certificate authority is under way. Finish it with "
            "'nova-nested-manage pki retire'."
        )


def agents(conf: cfg.ConfigOpts) -> Findings:
    """Check that no host's agent is too old to take servers."""
    database = engine.Database(conf)
    migrate.require_current(database)
    with database.transaction() as connection:
        old = [each.id for each in hosts.find(connection) if each.needs_upgrade]
    if old:
        yield warning(
            f"{len(old)} host(s), {old[0]} among them, take no new servers until their owners "
            "upgrade the agent. Their servers keep running."
        )


def agent_package(conf: cfg.ConfigOpts) -> Findings:
    """Check that a built agent package has the version of this installation."""
    build = "Run 'nova-nested-manage agent build'."
    versions = {each.version for each in agent_packages.current(conf).values()}
    if others := versions - {nova_nested.__version__}:
        yield warning(
            f"Hosts get the agent {min(others)}, which is not the version of this "
            f"installation. {build}"
        )
    elif conf.join.agent_package and not versions:
        yield warning(
            "No agent package is built, and pools and join commands do not install [join] "
            f"agent_package. {build}"
        )
    elif not versions:
        yield note(
            f"No agent package is built, so only machines that have the agent can join. {build}"
        )


def filters(conf: cfg.ConfigOpts) -> Findings:
    """Check that nova.conf enables the scheduler filters and weighers of nova-nested."""
    if absent := list(_absent(*conf.nova_conf)):
        yield from absent
        return
    nova = hooks.read(*map(Path, conf.nova_conf))
    present = {
        *nova.get("filter_scheduler", {}).get("available_filters", ()),
        *hooks.scheduler_list(nova, "enabled_filters"),
        *hooks.scheduler_list(nova, "weight_classes"),
    }
    wanted = (hooks.FILTER_LOADER, *hooks.FILTERS, hooks.WEIGHER_LOADER)
    if missing := [each for each in wanted if each not in present]:
        yield failure(f"[filter_scheduler] lacks {', '.join(missing)}. {_ENABLE}")


def middleware(conf: cfg.ConfigOpts) -> Findings:
    """Check that every compute pipeline in api-paste.ini has the middleware."""
    if absent := list(_absent(conf.paste)):
        yield from absent
    elif not hooks.is_in_every_pipeline(Path(conf.paste)):
        yield failure(f"A pipeline of nova-api lacks the middleware. {_ENABLE}")


def ml2_driver(conf: cfg.ConfigOpts) -> Findings:
    """Check that nested is the first mechanism driver in ml2_conf.ini."""
    if absent := list(_absent(conf.ml2_conf)):
        yield from absent
    elif hooks.listed(hooks.read(Path(conf.ml2_conf)), "ml2", "mechanism_drivers")[:1] != [
        "nested"
    ]:
        yield failure(
            f"nested is not the first mechanism driver in [ml2] mechanism_drivers. {_ENABLE}"
        )


def default_zone(conf: cfg.ConfigOpts) -> Findings:
    """Check that Nova's default_schedule_zone is not an untrusted nested zone."""
    if absent := list(_absent(*conf.nova_conf)):
        yield from absent
        return
    nova = hooks.read(*map(Path, conf.nova_conf))
    for name in hooks.listed(nova, "DEFAULT", "default_schedule_zone"):
        migrate.require_current(database := engine.Database(conf))
        with database.transaction() as connection:
            untrusted = zones.find(connection, availability_zone=name, trusted=False)
        if untrusted:
            yield failure(
                f"default_schedule_zone is {name}, an untrusted nested zone, so servers whose "
                "create names no zone would go there. Name another zone in nova.conf."
            )


def new_services(conf: cfg.ConfigOpts) -> Findings:
    """Check that Nova's enable_new_services does not leave new hosts disabled."""
    present = [Path(each) for each in conf.nova_conf if Path(each).is_file()]
    said = hooks.listed(hooks.read(*present), "DEFAULT", "enable_new_services") if present else []
    if said and said[0].lower() in _FALSE and not conf.controller.enable_new_services:
        yield warning(
            "Nova has enable_new_services = false, so each delegated host waits for an "
            "administrator to enable its service. Set [controller] enable_new_services in "
            "nova-nested.conf to have the controller enable them."
        )


def _absent(*paths: str) -> Findings:
    for each in paths:
        if not Path(each).is_file():
            yield warning(
                f"{each} is not here, so it was not checked. Name the file with --nova-conf, "
                "--paste or --ml2-conf, or run this check on the machine that has the file."
            )
