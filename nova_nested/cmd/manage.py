"""nova-nested-manage: what an operator runs when installing or upgrading."""

import argparse
import functools
import inspect
import os
import sys
import urllib.parse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from oslo_config import cfg

from nova_nested.cloud import rest
from nova_nested.cmd import cell, hooks, recovery
from nova_nested.cmd.agent_package import build
from nova_nested.common import conf as options
from nova_nested.common import files, help_text, pki
from nova_nested.common.exceptions import ConfigError
from nova_nested.db import engine, hosts, leases, migrate, records, volume_exports

_DESCRIPTION = (
    "Install, upgrade and repair nova-nested. The settings come from "
    "/etc/nova-nested/nova-nested.conf, or from a --config-file that stands before the command. "
    "Each command has its own --help."
)
_CLOUD_EXAMPLE = "--nova-conf /etc/nova/nova.conf --paste /etc/nova/api-paste.ini"
_CELL_EXAMPLE = "cell create --nova-conf /etc/nova/nova.conf --cell-conf /etc/nova/nested-cell.conf"
_BUILD_EXAMPLE = "agent build --architecture x86_64 --format archive"
_GATEWAY_EXAMPLE = "pki gateway /etc/nova-nested/pki/gateway.pem"


def sync_database(conf: cfg.ConfigOpts) -> None:
    """Create the database's tables, or upgrade them.

    Run this command at the installation and after each upgrade, before you start or restart the
    services. It is safe to repeat.
    """
    migrate.upgrade(engine.Database(conf))
    print("The database is up to date.")


def recover_database(conf: cfg.ConfigOpts) -> None:
    """Bring a database that was restored from a backup up to date with Nova and Neutron.

    Stop the API, the controller and the workers, load the backup, and run 'db sync' first. The
    command recovers the zones and hosts that were created since the backup, stops drains and
    rebalances, and switches healing off. It prints a line for each change that needs an owner's
    attention. It is safe to repeat.
    """
    database = engine.Database(conf)
    migrate.require_current(database)
    try:
        for change in recovery.recover(database, rest.Cloud(conf)):
            print(change)
    except rest.CloudError as error:
        raise ConfigError(
            f"Cannot read the cloud: {error} Run this again when the cloud answers."
        ) from None
    print("The database matches the cloud. Start the services.")


def retire_worker(conf: cfg.ConfigOpts) -> None:
    """Declare that a worker's machine is off for good, which frees the volumes that it served.

    Other workers can then serve those volumes. Never run this command while the machine may still
    be on, because two hosts could then write to one volume.
    """
    worker_id = conf.command.worker_id
    with engine.Database(conf).transaction() as connection:
        if worker_id in leases.live_workers(connection):
            raise ConfigError(
                "That worker is running, and closes its own volume exports. Retire only a "
                "worker whose machine is off for good."
            )
        if not leases.remove_worker(connection, worker_id):
            raise ConfigError(
                f"There is no worker {worker_id}. Take the ID from the other workers' logs, "
                "which name it after 'worker retire'."
            )
        count = volume_exports.note_stopped(connection, worker_id=worker_id)
    print(f"Retired the worker. Its {count} volume(s) can now be exported elsewhere.")


def create_authority(conf: cfg.ConfigOpts) -> None:
    """Create the certificate authority, unless it exists.

    The command writes the files that [pki] authority_file and authority_key_file name. Back the key
    up: without it, every host has to join again.
    """
    if Path(conf.pki.authority_file).exists():
        print(f"Kept the authority in {conf.pki.authority_file}.")
        return
    _save_keys_first(conf, pki.Trust((pki.Authority.create(),)))
    print(f"Made an authority in {conf.pki.authority_file}.")


def add_authority(conf: cfg.ConfigOpts) -> None:
    """Start a rotation: add a second certificate authority.

    Copy the authority's files to the other machines, and restart the gateways and then the workers.
    Each host receives the new authority when it connects. Then run 'pki retire'.
    """
    trust = _trust(conf)
    if len(trust.authorities) > 1:
        raise ConfigError(
            "A rotation of the certificate authority is under way. Finish it with "
            "'nova-nested-manage pki retire'."
        )
    _save_keys_first(conf, pki.Trust((*trust.authorities, pki.Authority.create())))
    print(
        "Added an authority. Copy its files to the other machines, restart the gateways and "
        "then the workers, and then run 'pki retire'."
    )


def retire_authority(conf: cfg.ConfigOpts) -> None:
    """Finish a rotation: remove the older certificate authority.

    The command refuses while a host lacks the new authority, and names the host. Afterwards, run
    'pki gateway' for each gateway, and restart the gateways and the workers.
    """
    trust = _trust(conf)
    if len(trust.authorities) == 1:
        raise ConfigError(
            "There is only one authority, so none can be retired. Add another with 'pki "
            "rotate' first."
        )
    with engine.Database(conf).transaction() as connection:
        delegated = hosts.find(connection, phase=records.Phase.DELEGATED)
    behind = [h.id for h in delegated if h.key_fingerprint and h.trust_digest != trust.digest]
    if behind and not conf.command.force:
        raise ConfigError(
            f"{len(behind)} host(s) lack the new authority: {', '.join(behind[:20])}. "
            "Wait for them to connect, or pass --force and have them join again."
        )
    kept = pki.Trust(trust.authorities[1:])
    _write(Path(conf.pki.authority_file), kept.certificates_pem, 0o644)
    _write(Path(conf.pki.authority_key_file), kept.keys_pem, 0o600)
    print(
        "Retired the old authority. Run 'pki gateway' for each gateway, and restart the "
        "gateways and the workers."
    )


def certify_gateway(conf: cfg.ConfigOpts) -> None:
    """Create a key and a certificate for a gateway.

    The certificate is for the addresses in [join] gateway_url and project_gateway_urls, and lasts
    825 days. Restart the gateway afterwards.
    """
    if not conf.join.gateway_url:
        raise ConfigError(
            "The gateway's certificate is for the address that hosts connect to. Set [join] "
            "gateway_url in nova-nested.conf."
        )
    urls = (conf.join.gateway_url, *conf.join.project_gateway_urls.values())
    addresses = sorted({str(urllib.parse.urlsplit(each).hostname) for each in urls})
    authority = _trust(conf).authorities[0]
    key = pki.new_key()
    certificate = authority.certify_gateway(addresses, key.public_key())
    _write(conf.command.file, pki.key_pem(key) + pki.certificate_pem(certificate), 0o600)
    print(
        f"Wrote {conf.command.file} for {' and '.join(addresses)}, "
        f"valid until {certificate.not_valid_after_utc:%Y-%m-%d}."
    )


def enable_in_cloud(conf: cfg.ConfigOpts) -> None:
    """Add the scheduler filters, the API middleware and the ML2 driver to Nova and Neutron.

    The command adds one marked block to each file that you give, and the word 'nested' to the
    pipelines of nova-api. Restart the services that read the files afterwards. Run the command
    again after you change the filters or the mechanism drivers.
    """
    hooks.enable(*_cloud_files(conf))
    print("Enabled. Restart the services that read those files.")


def disable_in_cloud(conf: cfg.ConfigOpts) -> None:
    """Remove what 'cloud enable' has added to the files of Nova and Neutron.

    Restart the services that read the files afterwards.
    """
    hooks.disable(*_cloud_files(conf))
    print("Disabled. Restart the services that read those files.")


def create_cell(conf: cfg.ConfigOpts) -> None:
    """Create a Nova cell for delegated hosts, which ordinary scheduling does not read.

    Create the cell's empty database and its RabbitMQ virtual host first. Run the command again
    after each upgrade of Nova, to upgrade the cell's database.
    """
    print(cell.create(conf.command.nova_conf, conf.command.cell_conf, conf.command.cell_name))


def build_agent(conf: cfg.ConfigOpts) -> None:
    """Build the agent's packages from this installation, for the gateway to serve.

    The build needs micromamba and elfutils, and downloads from conda-forge and from pip's index. It
    always builds the archive. A .deb also needs dpkg-deb, and an .rpm needs rpmbuild. Join commands
    that were shown before a build stop working.
    """
    build.build(
        conf.command.output or Path(conf.join.package_dir),
        conf.command.architectures or build.ARCHITECTURES,
        conf.command.formats or build.FORMATS,
    )


def _cloud_files(conf: cfg.ConfigOpts) -> list[Path | None]:
    given = [conf.command.nova_conf, conf.command.paste, conf.command.ml2_conf]
    if not any(given):
        raise ConfigError("There is no file to change. Give --nova-conf, --paste or --ml2-conf.")
    return given


def _trust(conf: cfg.ConfigOpts) -> pki.Trust:
    return pki.Trust.load(conf.pki.authority_file, conf.pki.authority_key_file)


def _save_keys_first(conf: cfg.ConfigOpts, trust: pki.Trust) -> None:
    """Save the keys before the certificates: a crash in between leaves only a spare key."""
    _write(Path(conf.pki.authority_key_file), trust.keys_pem, 0o600)
    _write(Path(conf.pki.authority_file), trust.certificates_pem, 0o644)


def _write(path: Path, content: str, mode: int) -> None:
    """Write a file. One that is replaced keeps its owner, the service that reads it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    before = path.stat() if path.exists() else None
    files.write_atomically(path, content, mode)
    if before:
        os.chown(path, before.st_uid, before.st_gid)


def _group(subparsers: Any, name: str, description: str) -> Any:
    parser = subparsers.add_parser(name, help=description, description=description)
    return parser.add_subparsers(required=True, title="commands", metavar="COMMAND")


def _command(
    group: Any, name: str, run: Callable[[cfg.ConfigOpts], None], *examples: str
) -> argparse.ArgumentParser:
    """Add a command, whose help is the docstring of `run`."""
    description = inspect.getdoc(run) or ""
    parser: argparse.ArgumentParser = group.add_parser(
        name,
        help=description.partition("\n")[0],
        description=description,
        epilog=help_text.examples("nova-nested-manage", examples),
        formatter_class=help_text.Formatter,
    )
    parser.set_defaults(run=run)
    return parser


def _add_commands(subparsers: Any) -> None:
    database = _group(subparsers, "db", description="Create, upgrade or recover the database.")
    _command(database, "sync", sync_database)
    _command(database, "recover", recover_database)
    _add_cloud_commands(subparsers)
    _add_cell_commands(subparsers)
    _add_agent_commands(subparsers)
    workers = _group(subparsers, "worker", description="Retire a worker whose machine is gone.")
    _command(workers, "retire", retire_worker).add_argument(
        "worker_id", metavar="WORKER", help="The worker's ID, which the other workers' logs name."
    )
    _add_pki_commands(subparsers)


def _add_cloud_commands(subparsers: Any) -> None:
    cloud = _group(subparsers, "cloud", description="Edit the configuration of Nova and Neutron.")
    for name, run in (("enable", enable_in_cloud), ("disable", disable_in_cloud)):
        command = _command(cloud, name, run, f"cloud {name} {_CLOUD_EXAMPLE}")
        add = functools.partial(command.add_argument, type=Path, metavar="FILE")
        add("--nova-conf", help="The nova.conf of nova-scheduler, for the filters and weighers.")
        add("--paste", help="The api-paste.ini of nova-api, for the middleware.")
        add("--ml2-conf", help="The ml2_conf.ini of the Neutron server, for the ML2 driver.")


def _add_cell_commands(subparsers: Any) -> None:
    cells = _group(subparsers, "cell", description="Create a Nova cell for delegated hosts.")
    command = _command(cells, "create", create_cell, _CELL_EXAMPLE)
    add = functools.partial(command.add_argument, type=Path, metavar="FILE", required=True)
    add("--nova-conf", help="The nova.conf of nova-api.")
    add("--cell-conf", help="A file with the cell's own transport_url and [database] connection.")
    command.add_argument(
        "--name",
        dest="cell_name",
        default="nested",
        metavar="NAME",
        help="The cell's name (default: nested).",
    )


def _add_agent_commands(subparsers: Any) -> None:
    agent = _group(subparsers, "agent", description="Build the agent's package for hosts.")
    command = _command(agent, "build", build_agent, _BUILD_EXAMPLE)
    for option, choices in (("architecture", build.ARCHITECTURES), ("format", build.FORMATS)):
        command.add_argument(
            f"--{option}",
            dest=f"{option}s",
            action="append",
            choices=choices,
            help=f"Build only this {option} (may be repeated; default: all).",
        )
    command.add_argument(
        "--output",
        type=Path,
        metavar="FOLDER",
        help="The folder to write the packages to (default: [join] package_dir).",
    )


def _add_pki_commands(subparsers: Any) -> None:
    keys = _group(
        subparsers, "pki", description="Manage the certificate authority of hosts and gateways."
    )
    _command(keys, "init", create_authority)
    _command(keys, "rotate", add_authority)
    _command(keys, "retire", retire_authority).add_argument(
        "--force",
        action="store_true",
        help="Retire the older authority even if hosts lack the new one. Those hosts must join "
        "again.",
    )
    _command(keys, "gateway", certify_gateway, _GATEWAY_EXAMPLE).add_argument(
        "file",
        type=Path,
        metavar="FILE",
        help="The file for the key and the certificate: the gateway's certificate_file.",
    )


def main() -> None:
    conf = options.new()
    conf.register_cli_opt(cfg.SubCommandOpt("command", handler=_add_commands, title="commands"))
    options.parse(conf, sys.argv[1:], _DESCRIPTION)
    try:
        conf.command.run(conf)
    except (ConfigError, OSError) as error:
        sys.exit(str(error))
