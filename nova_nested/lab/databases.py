"""The services' empty databases and keys. Making them is slow, so they are cached."""

import hashlib
import importlib.metadata
import shutil
import sys
from collections.abc import Sequence
from concurrent import futures
from pathlib import Path

from nova_nested.lab import configs, layout, programs, settings
from nova_nested.lab.layout import Lab

_DISTRIBUTIONS = (
    "keystone",
    "openstack-placement",
    "glance",
    "neutron",
    "nova",
    "ironic",
    "cinder",
)
# neutron-db-manage's migrations do not run on SQLite.
_NEUTRON_SCHEMA = """
import sys, sqlalchemy
from neutron.db.migration.models import head
with sqlalchemy.create_engine(sys.argv[1]).begin() as database:
    head.get_metadata().create_all(database)
    database.exec_driver_sql(
        "CREATE TRIGGER lasting_heartbeat AFTER INSERT ON ovn_hash_ring BEGIN "
        "UPDATE ovn_hash_ring SET updated_at = '2999-01-01 00:00:00.000000'; END"
    )
"""


def create(lab: Lab) -> None:
    versions = [importlib.metadata.version(name) for name in _DISTRIBUTIONS]
    recipe = repr((versions, _stock_commands(lab), configs.database_url(lab, "")))
    cached = lab.cache / f"data-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    if cached.exists():
        shutil.copytree(cached, lab.data)
    else:
        lab.data.mkdir()
        with futures.ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda chain: _run(lab, chain), _stock_commands(lab)))
        for stale in lab.cache.glob("data-*"):
            shutil.rmtree(stale)
        Path(shutil.copytree(lab.data, lab.cache / "data-draft")).rename(cached)


def create_ours(lab: Lab) -> None:
    manage = ["nova-nested-manage", "--config-file", lab.etc / "nova-nested.conf"]
    gateway = ["pki", "gateway", lab.data / "pki" / "gateway.pem"]
    _run(lab, [[*manage, *words] for words in (["db", "sync"], ["pki", "init"], gateway)])


def _run(lab: Lab, commands: Sequence[Sequence[object]]) -> None:
    for command in commands:
        programs.run(lab, *command)


def _stock_commands(lab: Lab) -> list[list[list[object]]]:
    """Chains of commands. The chains are independent of one another."""

    def manage(program: str, file: str, *words: object) -> list[object]:
        return [program, "--config-file", lab.etc / file, *words]

    def nova(*words: object) -> list[object]:
        return manage("nova-manage", "nova.conf", *words)

    def keystone(*words: object) -> list[object]:
        return manage("keystone-manage", "keystone.conf", *words)

    wanted = settings.Settings.load(lab)
    identity = f"{layout.url('identity', wanted.hardened)}/v3"
    return [
        [manage("cinder-manage", "cinder.conf", "db", "sync")] * wanted.volumes,
        [
            nova("api_db", "sync"),
            nova(
                "cell_v2",
                "map_cell0",
                "--database_connection",
                configs.database_url(lab, "nova-cell0"),
            ),
            nova("db", "sync", "--local_cell"),
            ["cp", lab.data / "nova-cell1.sqlite", lab.data / "nova-cell0.sqlite"],
            nova(
                "cell_v2",
                "create_cell",
                "--database_connection",
                configs.database_url(lab, "nova-cell1"),
            ),
        ],
        [
            keystone("db_sync"),
            keystone("fernet_setup", "--keystone-user", "root", "--keystone-group", "root"),
            keystone(
                *("bootstrap", "--bootstrap-password", settings.passwords(lab)["admin"]),
                *("--bootstrap-region-id", layout.REGION),
                *("--bootstrap-public-url", identity, "--bootstrap-internal-url", identity),
            ),
        ],
        [[sys.executable, "-c", _NEUTRON_SCHEMA, configs.database_url(lab, "neutron")]],
        [manage("glance-manage", "glance-api.conf", "db", "sync")],
        [manage("placement-manage", "placement.conf", "db", "sync")],
        [manage("ironic-dbsync", "ironic.conf", "create_schema")],
    ]
