import subprocess
import uuid

import hypothesis
import pytest

from nova_nested.common import conf as options
from nova_nested.db import engine, migrate
from nova_nested.lab import redundancy
from tests.unit import bare_host

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def mariadb(tmp_path_factory):
    folder = tmp_path_factory.mktemp("db")
    install, serve = redundancy.database_commands(folder / "data", folder / "socket")
    environment = {"PATH": "/usr/sbin:/usr/bin"}
    subprocess.run(install, check=True, capture_output=True, env=environment)
    with subprocess.Popen(serve, stderr=subprocess.PIPE, env=environment) as server:
        assert any(b"ready for connections" in line for line in server.stderr)
        yield folder
        server.kill()


@pytest.fixture
def url(request, tmp_path):
    """SQLite, unless the test has the marks `samples.ON_BOTH_DATABASES`."""
    if getattr(request, "param", "sqlite") == "sqlite":
        return f"sqlite:///{tmp_path}/db.sqlite"
    folder, name = request.getfixturevalue("mariadb"), uuid.uuid4().hex
    (folder / "data" / name).mkdir()
    return redundancy.database_url(folder / "socket", name)


@pytest.fixture
def conf(tmp_path, url):
    (tmp_path / "nova-nested.conf").write_text(
        f"[database]\nconnection = {url}\nsqlite_synchronous = false\n"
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


@pytest.fixture(scope="module")
def shared_host(tmp_path_factory):
    with bare_host.running(tmp_path_factory) as host:
        yield host


@pytest.fixture
def host(shared_host):
    """The real agent, with no cloud. Its servers are removed after each test."""
    yield shared_host
    shared_host.clear()


@pytest.fixture
def connection(database):
    with database.transaction() as opened:
        yield opened
