import os
import time
from pathlib import Path

import pytest

from nova_nested.agent import config
from nova_nested.agent.errors import AgentError
from nova_nested.agent.link import identity
from nova_nested.agent.runtime import console
from nova_nested.agent.state import images, server, stored
from nova_nested.agent.system import units
from nova_nested.protocol import messages

STATE = Path(__file__).parent / "data" / "agent-state-1"
IMAGE = messages.Image("key", "raw")


@pytest.fixture
def load(tmp_path, monkeypatch):
    def from_bytes(content):
        (tmp_path / "agent.conf").write_bytes(content)
        monkeypatch.setenv(config.FILE_VARIABLE, str(tmp_path / "agent.conf"))
        return config.load()

    return from_bytes


def test_settings_saved_on_windows_are_read(load):
    loaded = load(b"\xef\xbb\xbf[agent]\r\nstate_dir = /srv/100% # big\r\n[bridges]\r\nPhys = br0")

    assert (loaded.state_dir, loaded.bridges) == (Path("/srv/100%"), {"Phys": "br0"})


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (b"[agent]\nstate_dir = here", "must be an absolute path"),
        (b"[agent]\nfirst_id = 0", "first_id must be from 65536"),
        (b"[agent]\nstatedir = /x", "statedir is not one of"),
        (b"[agnet]", r"\[agnet\] is neither"),
        (b"state_dir = /x", "no section headers"),
    ],
)
def test_a_mistake_in_the_settings_is_named(load, content, says):
    with pytest.raises(AgentError, match=says):
        load(content)


def test_state_in_the_first_format_opens_whole():
    who = stored.read(STATE / "identity.json", identity.Identity)
    record = stored.read(STATE / "server.json", server.ServerRecord)

    assert (who.gateway_url, who.credentials.expires_at) == ("wss://gateway.example:8791", 99)
    assert (record.first_id, record.start_on_boot, record.spec.size.memory_mb) == (2**30, True, 128)
    assert record.spec.ports[0].routes[0].via == "198.51.100.1"


def test_state_of_a_newer_agent_is_refused_and_kept(tmp_path):
    newer = (STATE / "server.json").read_text().replace('"format": 1', '"format": 99')
    (tmp_path / "server.json").write_text(newer)

    with pytest.raises(AgentError, match="If a newer agent wrote the file, use that agent"):
        stored.read(tmp_path / "server.json", server.ServerRecord)
    assert (tmp_path / "server.json").read_text() == newer


def test_an_image_is_sent_once_and_stays_while_a_server_holds_it(tmp_path):
    cache = images.ImageCache(tmp_path)
    with cache.arriving() as file:
        cache.keep(IMAGE, Path(file.name), os.link)
    cache.hold(IMAGE, tmp_path / "held")

    cache.evict(unused_for=-1)
    assert cache.has(IMAGE)

    (tmp_path / "held").unlink()
    cache.evict(unused_for=-1)
    assert not cache.has(IMAGE)


def test_the_console_log_is_the_end_of_both_its_files(tmp_path):
    (tmp_path / "log.old").write_bytes(b"a" * messages.MAX_CONSOLE_BYTES)
    (tmp_path / "log").write_bytes(b"end")

    assert console.read(tmp_path / "log") == b"a" * (messages.MAX_CONSOLE_BYTES - 3) + b"end"


def test_the_unit_quotes_its_settings_and_spares_the_servers(monkeypatch):
    monkeypatch.setenv(config.FILE_VARIABLE, '/etc/100% "odd"')

    unit = units.texts(config.Config.state_dir)[units.AGENT]

    assert f'Environment="{config.FILE_VARIABLE}=/etc/100%% \\"odd\\""\n' in unit
    assert "KillMode=process" in unit


def test_a_full_cache_drops_its_oldest_unused_image(tmp_path):
    cache = images.ImageCache(tmp_path, limit_gb=2.5 / 1024)
    for key in ("held", "old", "new"):
        (tmp_path / "images" / key).write_bytes(b"x" * 1024**2)
        if key == "held":
            cache.hold(messages.Image(key, "raw"), tmp_path / "link")
        time.sleep(0.02)

    cache.evict()

    assert {each.name for each in (tmp_path / "images").iterdir()} == {"held", "new"}


def test_a_follower_of_the_console_misses_nothing_when_the_log_rotates(tmp_path):
    log = tmp_path / "log"
    log.write_bytes(b"before ")
    follower = console.Follower(log)
    log.write_bytes(b"before one ")
    log.rename(tmp_path / "log.old")
    log.write_bytes(b"two")

    assert follower.read() + follower.read() == b"one two"
