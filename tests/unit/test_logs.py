"""A server's log with times: as the keeper writes it, and as a user gets it."""

import argparse
import datetime
import functools
import re
import socket
import time

import hypothesis
import pytest
from hypothesis import strategies
from msgspec.structs import replace
from openstack import exceptions

from nova_nested.agent.runtime import console_keeper, output_log
from nova_nested.client import streams
from nova_nested.client.commands import logs
from nova_nested.db import hosts
from nova_nested.protocol import messages
from nova_nested.protocol.exec_frames import Channel, Kind
from nova_nested.protocol.user_streams import ReadLog
from tests.unit import bare_host, fake_api, samples, test_updates
from tests.unit.bare_host import IDLE, RUN


class Log:
    def __init__(self, folder, limit=2**20):
        self.path, self._limit = folder / "output.log", limit

    def print(self, *chunks):
        for each in chunks:
            console_keeper.append(bytes(self.path), console_keeper.stamped(each), self._limit)

    def chunks(self, await_more=None, **wanted):
        return output_log.read(self.path, output_log.Wanted(**wanted), await_more)

    def read(self, **wanted):
        return b"".join(self.chunks(**wanted))


@hypothesis.given(
    strategies.lists(strategies.sampled_from([b"\n", b"\r", b"1 F ", b"\xff", "é".encode()])),
    strategies.integers(1, 5),
)
@hypothesis.settings(max_examples=50)
def test_what_a_guest_prints_comes_back_however_its_terminal_splits_it(tmp_path_factory, parts, n):
    printed, log = b"".join(parts) + b"end", Log(tmp_path_factory.mktemp("log"))
    on_terminal = printed.replace(b"\n", b"\r\n")

    log.print(*(on_terminal[at : at + n] for at in range(0, len(on_terminal), n)))

    assert log.read() == printed
    assert log.read(tail=2) == b"\n".join(printed.split(b"\n")[-2:])


def test_a_line_has_the_time_of_its_first_byte(tmp_path, monkeypatch):
    log = Log(tmp_path)
    for second, chunk in enumerate((b"one\r\nt\xc3", b"\xa9\r\n", b"three\r\n"), 86400):
        monkeypatch.setattr(time, "time_ns", lambda second=second: second * 10**9 + 5)
        log.print(chunk)

    assert log.read(timestamps=True, tail=2).decode().splitlines() == [
        "1970-01-02T00:00:00.000000005Z té",
        "1970-01-02T00:00:02.000000005Z three",
    ]
    assert log.read(since=86401) == b"three\n"
    assert (log.read(tail=0), log.read(tail=99)) == (b"", log.read())


def test_the_log_is_bounded_and_keeps_its_end(tmp_path):
    log = Log(tmp_path, limit=1000)

    log.print(*(b"%d\r\n" % n for n in range(1000)))

    kept = list(map(int, log.read().split()))
    assert len(kept) > 30 and kept == list(range(kept[0], 1000))
    assert sum(each.stat().st_size for each in tmp_path.iterdir()) < 2100


def test_a_follower_misses_nothing_across_rotations(tmp_path):
    log, lines = Log(tmp_path, limit=100), [b"%d\n" % n for n in range(70)]
    bursts, seen = (lines[at : at + 7] for at in range(0, 70, 7)), b""
    follower = log.chunks(lambda: log.print(*next(bursts)), follow=True)

    while not seen.endswith(lines[-1]):
        seen += next(follower)

    assert seen == b"".join(lines)


def test_a_record_that_is_still_being_written_is_read_once_it_is_whole(tmp_path):
    log, record = Log(tmp_path), console_keeper.stamped(b"whole\n")
    log.path.write_bytes(b"damaged\n" + record[:-3])

    def finish():
        console_keeper.append(bytes(log.path), record[-3:], 1000)

    assert next(log.chunks(finish, follow=True)) == b"whole\n"


@pytest.mark.parametrize(
    ("last", "error"),
    [(None, "ended before the log did"), (b"\x1b[2Jno\nway", r"^\?\[2Jno\?way$")],
    ids=["cut", "refused"],
)
def test_a_log_that_is_not_whole_is_an_error(last, error):
    user, host = socket.socketpair()
    with host:
        Channel(host).send(Kind.STDOUT, b"a part")
        if last:
            Channel(host).send(Kind.FAILURE, last)

    with pytest.raises(exceptions.SDKException, match=error):
        list(streams.read_log(lambda: user))


def test_since_takes_an_age_a_time_or_seconds():
    noon = datetime.datetime(2027, 1, 31, 12, tzinfo=datetime.UTC)
    before, then = datetime.datetime.now(datetime.UTC), logs.moment("1h30m")

    assert before <= then + datetime.timedelta(minutes=90) <= datetime.datetime.now(datetime.UTC)
    assert logs.moment("2027-01-31T13:00+01:00") == logs.moment(f"{noon.timestamp()}") == noon
    assert logs.moment("2027-01-31T12:00:00.000000005Z") == noon
    for wrong in ("", "10", "yesterday", "-5m", "999999999d"):
        with pytest.raises(argparse.ArgumentTypeError):
            logs.moment(wrong)


def test_the_api_gives_a_stopped_servers_log_but_needs_a_current_agent(conf, database):
    api = fake_api.Api(conf, database)
    host_id, newest = api.host(api.zone())["id"], {"OpenStack_API_Version": "nested-compute 1.7"}
    line = f"POST /v1/servers/{api.nova.add(1, host=f'nested-{host_id}', status='SHUTOFF')}"

    def connect(*capabilities):
        facts = replace(samples.FACTS, capabilities=capabilities)
        with database.transaction() as connection:
            hosts.update(connection, host_id, connected=True, worker_id=host_id, facts=facts)

    connect("streams")
    assert "has to upgrade it" in api.refused(409, f"{line}/logs", **newest)
    connect("streams", "logs", "files")
    api.ok(f"{line}/logs", **newest)
    assert "is SHUTOFF" in api.refused(409, f"{line}/files", **newest)


def log_of(host, server, **wanted):
    return streams.read_log(functools.partial(host.stream, ReadLog, server), **wanted)


def read_until(follower, text):
    seen = b""
    while text not in seen:
        seen += next(follower)
    return seen.decode()


@bare_host.needs_containers
def test_a_follower_goes_on_through_a_restart_until_the_server_is_gone(host):
    server = host.create(f"echo 'größe 日本' >&2; {IDLE}", restart="always")
    follower = log_of(host, server, follow=True)
    assert read_until(follower, b"ready\n") == "größe 日本\nready\n"

    host.kill(f"{RUN}/servers/{server}/process")

    assert "nova-nested: The container exited with status 137" in read_until(follower, b"ready\n")
    host.tell(messages.StopServer(server, 0))
    last = b"".join(log_of(host, server, tail=1, timestamps=True))
    assert re.fullmatch(rb"20\d\d-\S+\.\d{9}Z ready\n", last)
    host.tell(messages.DestroyServer(server))
    with pytest.raises(exceptions.SDKException, match="has left its host"):
        list(follower)


@bare_host.needs_containers
@pytest.mark.slow
def test_the_log_and_its_follower_outlive_an_update(host):
    server = test_updates.service(host, f"echo version $VERSION; {IDLE}")
    follower = log_of(host, server, follow=True)
    read_until(follower, b"ready\n")
    new = test_updates.config(f"echo version $VERSION; {IDLE}", "2")

    assert test_updates.update(host, server, new)["state"] == "succeeded"

    read_until(follower, b"version 2\n")
    assert re.findall(rb"version (\d)", b"".join(log_of(host, server))) == [b"1", b"2"]


@bare_host.needs_containers
@pytest.mark.slow
def test_a_server_of_an_older_agent_does_not_seem_to_have_printed_nothing(host):
    server = host.create()
    host.await_console(server, "ready")
    host.disk(server, "output.log").unlink()

    answer = host.ask(ReadLog(server, messages.Ticket(server, bytes(messages.SECRET_BYTES))))

    assert "An older agent has started this server" in answer["message"]
