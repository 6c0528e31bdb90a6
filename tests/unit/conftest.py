import hypothesis
import pytest

from nova_nested import conf as options
from nova_nested.db import engine, migrate

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture
def conf(tmp_path):
    (tmp_path / "nova-nested.conf").write_text(
        f"[database]\nconnection = sqlite:///{tmp_path}/db.sqlite\nsqlite_synchronous = false\n"
        "[join]\ngateway_url = wss://gateway.example:8791\n"
        f"[pki]\nauthority_file = {tmp_path}/ca.crt\nauthority_key_file = {tmp_path}/ca.key\n"
    )
    loaded = options.new()
    options.parse(loaded, ["--config-file", str(tmp_path / "nova-nested.conf")])
    return loaded


@pytest.fixture
def database(conf):
    made = engine.Database(conf)
    migrate.upgrade(made)
    return made


@pytest.fixture
def connection(database):
    with database.transaction() as opened:
        yield opened
