"""nova-nested-manage: what an operator runs when installing or upgrading."""

import argparse
import os
import sys
import urllib.parse
from pathlib import Path
from typing import Any

from oslo_config import cfg

from nova_nested.cloud import rest
from nova_nested.cmd import cell, hooks, recovery
from nova_nested.cmd.agent_package import build
from nova_nested.common import conf as options
from nova_nested.common import files, pki
from nova_nested.common.exceptions import ConfigError
from nova_nested.db import engine, hosts, leases, migrate, records, volume_exports


def sync_database(conf: cfg.ConfigOpts) -> None:
    migrate.upgrade(engine.Database(conf))
    print("The database is up to date.")


def recover_database(conf: cfg.ConfigOpts) -> None:
    database = engine.Database(conf)
    migrate.require_current(database)
    try:
        for change in recovery.recover(database, rest.Cloud(conf)):
            print(change)
    except rest.CloudError as error:
        raise ConfigError(f"Cannot read the cloud: {error} Run this again.") from None
    print("The database matches the cloud. Start the services.")


def retire_worker(conf: cfg.ConfigOpts) -> None:
    worker_id = conf.command.worker_id
    with engine.Database(conf).transaction() as connection:
        if worker_id in leases.live_workers(connection):
            raise ConfigError("That worker is running, and ends its exports itself.")
        if not leases.remove_worker(connection, worker_id):
            raise ConfigError(f"There is no worker {worker_id}. The other workers' logs name it.")
        count = volume_exports.note_stopped(connection, worker_id=worker_id)
    print(f"Retired the worker. Its {count} volume(s) can now be exported elsewhere.")


def create_authority(conf: cfg.ConfigOpts) -> None:
    if Path(conf.pki.authority_file).exists():
        print(f"Kept the authority in {conf.pki.authority_file}.")
        return
    _save_keys_first(conf, pki.Trust((pki.Authority.create(),)))
    print(f"Made an authority in {conf.pki.authority_file}.")


def add_authority(conf: cfg.ConfigOpts) -> None:
    trust = _trust(conf)
    if len(trust.authorities) > 1:
        raise ConfigError("A rotation is under way. Finish it with 'pki retire'.")
    _save_keys_first(conf, pki.Trust((*trust.authorities, pki.Authority.create())))
    print("Added an authority. Restart the gateways, then compute, and then run 'pki retire'.")


def retire_authority(conf: cfg.ConfigOpts) -> None:
    trust = _trust(conf)
    if len(trust.authorities) == 1:
        raise ConfigError("There is only one authority. Add another with 'pki rotate'.")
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
    print("Retired the old authority. Run 'pki gateway', and restart the gateways and compute.")


def certify_gateway(conf: cfg.ConfigOpts) -> None:
    if not conf.join.gateway_url:
        raise ConfigError("Set [join] gateway_url: the certificate is for that address.")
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
    hooks.enable(*_cloud_files(conf))
    print("Enabled. Restart the services that read those files.")


def disable_in_cloud(conf: cfg.ConfigOpts) -> None:
    hooks.disable(*_cloud_files(conf))
    print("Disabled. Restart the services that read those files.")


def create_cell(conf: cfg.ConfigOpts) -> None:
    print(cell.create(conf.command.nova_conf, conf.command.cell_conf, conf.command.cell_name))


def build_agent(conf: cfg.ConfigOpts) -> None:
    build.build(
        conf.command.output or Path(conf.join.package_dir),
        conf.command.architectures or build.ARCHITECTURES,
        conf.command.formats or build.FORMATS,
    )


def _cloud_files(conf: cfg.ConfigOpts) -> list[Path | None]:
    given = [conf.command.nova_conf, conf.command.paste, conf.command.ml2_conf]
    if not any(given):
        raise ConfigError("Give --nova-conf, --paste or --ml2-conf.")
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


def _add_commands(subparsers: Any) -> None:
    def group(name: str, summary: str) -> "argparse._SubParsersAction[Any]":
        parser: argparse.ArgumentParser = subparsers.add_parser(name, help=summary)
        return parser.add_subparsers(required=True)

    database = group("db", "the database")
    database.add_parser("sync", help="create or upgrade the tables").set_defaults(run=sync_database)
    summary = "after restoring a backup: add what has been made since, from Nova and Neutron"
    database.add_parser("recover", help=summary).set_defaults(run=recover_database)
    cloud = group("cloud", "the configuration of Nova and Neutron")
    for name, run, summary in (
        ("enable", enable_in_cloud, "add the filters, the middleware and the ML2 driver"),
        ("disable", disable_in_cloud, "take them out again"),
    ):
        command = cloud.add_parser(name, help=summary)
        command.add_argument("--nova-conf", type=Path, help="the file of nova-scheduler")
        command.add_argument("--paste", type=Path, help="the api-paste.ini of nova-api")
        command.add_argument("--ml2-conf", type=Path, help="Neutron's ml2_conf.ini")
        command.set_defaults(run=run)
    summary = "make a cell that ordinary scheduling does not read"
    new = group("cell", "a Nova cell for delegated hosts").add_parser("create", help=summary)
    new.add_argument("--nova-conf", type=Path, required=True, help="the file of nova-api")
    new.add_argument(
        "--cell-conf", type=Path, required=True, help="one with the cell's database and broker"
    )
    new.add_argument("--name", dest="cell_name", default="nested", help="by default nested")
    new.set_defaults(run=create_cell)
    summary = "build it from this installation, for the gateway to serve"
    agent = group("agent", "the hosts' package").add_parser("build", help=summary)
    for option, choices in (("architecture", build.ARCHITECTURES), ("format", build.FORMATS)):
        agent.add_argument(
            f"--{option}",
            dest=f"{option}s",
            action="append",
            choices=choices,
            help="by default all (may be repeated)",
        )
    agent.add_argument("--output", type=Path, help="a folder, by default [join] package_dir")
    agent.set_defaults(run=build_agent)
    summary = "say that a worker's machine is off for good, and so writes to no volume"
    worker = group("worker", "a compute worker").add_parser("retire", help=summary)
    worker.add_argument("worker_id", metavar="WORKER", help="its ID, from the others' logs")
    worker.set_defaults(run=retire_worker)
    keys = group("pki", "certificates")
    keys.add_parser("init", help="make the authority, unless there is one").set_defaults(
        run=create_authority
    )
    keys.add_parser("rotate", help="add a second authority").set_defaults(run=add_authority)
    retire = keys.add_parser("retire", help="drop the older authority, once no host needs it")
    retire.add_argument("--force", action="store_true", help="even if some do")
    retire.set_defaults(run=retire_authority)
    gateway = keys.add_parser("gateway", help="make a key and a certificate for a gateway")
    gateway.add_argument("file", type=Path, help="where to write both")
    gateway.set_defaults(run=certify_gateway)


def main() -> None:
    conf = options.new()
    conf.register_cli_opt(cfg.SubCommandOpt("command", handler=_add_commands))
    options.parse(conf, sys.argv[1:])
    try:
        conf.command.run(conf)
    except (ConfigError, OSError) as error:
        sys.exit(str(error))
