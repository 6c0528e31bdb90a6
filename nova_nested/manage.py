"""nova-nested-manage: what an operator runs when installing or upgrading."""

import argparse
import sys
import urllib.parse
from pathlib import Path
from typing import Any

from oslo_config import cfg

from nova_nested import conf as options
from nova_nested import files, pki
from nova_nested.db import engine, migrate


def sync_database(conf: cfg.ConfigOpts) -> None:
    migrate.upgrade(engine.Database(conf))
    print("The database is up to date.")


def create_authority(conf: cfg.ConfigOpts) -> None:
    certificate_file, key_file = Path(conf.pki.authority_file), Path(conf.pki.authority_key_file)
    if certificate_file.exists():
        print(f"Kept the authority in {certificate_file}.")
        return
    authority = pki.Authority.create()
    _write(key_file, pki.key_pem(authority.key), 0o600)
    _write(certificate_file, pki.certificate_pem(authority.certificate), 0o644)
    print(f"Made an authority in {certificate_file}.")


def certify_gateway(conf: cfg.ConfigOpts) -> None:
    address = urllib.parse.urlsplit(conf.join.gateway_url or "").hostname
    if not address:
        raise options.ConfigError("Set [join] gateway_url: the certificate is for that address.")
    authority = pki.Authority.load(conf.pki.authority_file, conf.pki.authority_key_file)
    key = pki.new_key()
    certificate = authority.certify_gateway([address], key.public_key())
    _write(conf.command.file, pki.key_pem(key) + pki.certificate_pem(certificate), 0o600)
    print(
        f"Wrote {conf.command.file} for {address}, "
        f"valid until {certificate.not_valid_after_utc:%Y-%m-%d}."
    )


def _write(path: Path, content: str, mode: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    files.write_atomically(path, content, mode)


def _add_commands(subparsers: Any) -> None:
    def group(name: str, summary: str) -> "argparse._SubParsersAction[Any]":
        parser: argparse.ArgumentParser = subparsers.add_parser(name, help=summary)
        return parser.add_subparsers(required=True)

    database = group("db", "the database")
    database.add_parser("sync", help="create or upgrade the tables").set_defaults(run=sync_database)
    keys = group("pki", "certificates")
    keys.add_parser("init", help="make the authority, unless there is one").set_defaults(
        run=create_authority
    )
    gateway = keys.add_parser("gateway", help="make a key and a certificate for a gateway")
    gateway.add_argument("file", type=Path, help="where to write both")
    gateway.set_defaults(run=certify_gateway)


def main() -> None:
    conf = options.new()
    conf.register_cli_opt(cfg.SubCommandOpt("command", handler=_add_commands))
    options.parse(conf, sys.argv[1:])
    try:
        conf.command.run(conf)
    except (options.ConfigError, OSError) as error:
        sys.exit(str(error))
