"""Editing /etc/hosts in place, beside its owner and under its readers."""

import errno
import itertools
import os

import pytest

from nova_nested.agent.container import hosts_editor

OWN = b"127.0.0.1 localhost\n127.0.1.1 Me # my own db\n"


@pytest.fixture
def file(tmp_path):
    (tmp_path / "hosts").write_bytes(OWN)
    return tmp_path / "hosts"


def edit(file, extra=b"", **found):
    lines = "".join(f"{address}\t{name}\n" for name, address in found.items())
    with file.open("r+b") as opened:
        hosts_editor.edit(opened.fileno(), extra, lines.encode())
    return pairs(file.read_bytes()) - pairs(OWN)


def pairs(content):
    """Each name with its address, as a resolver reads them."""
    lines = (each.partition("#")[0].split() for each in content.decode().splitlines())
    return {(name, words[0]) for words in lines for name in words[1:]}


def test_names_come_change_and_go_and_the_guests_lines_stay(file):
    assert edit(file, db="10.0.0.5", web="10.0.0.6") == {("db", "10.0.0.5"), ("web", "10.0.0.6")}
    file.write_bytes(file.read_bytes() + b"192.0.2.9 added")

    assert edit(file, db="10.0.0.7") == {("db", "10.0.0.7"), ("added", "192.0.2.9")}
    assert file.read_bytes().startswith(OWN) and b"web" not in file.read_bytes()


def test_a_name_that_the_user_has_given_is_not_overridden(file):
    listed = edit(file, b"192.0.2.7\tLicense\n", license="10.0.0.5", me="10.0.0.6", db="10.0.0.7")

    assert listed == {("License", "192.0.2.7"), ("db", "10.0.0.7")}


def test_a_guest_that_opts_out_is_left_with_its_own_lines(file):
    edit(file, db="10.0.0.5")
    file.write_bytes(file.read_bytes() + hosts_editor.OPT_OUT + b"\n")

    assert edit(file, b"192.0.2.7\tlicense\n", db="10.0.0.5") == set()


def test_a_last_line_whose_end_the_guest_has_dropped_is_still_kept_up(file):
    edit(file, db="10.0.0.5")
    file.write_bytes(file.read_bytes().rstrip())

    assert edit(file, db="10.0.0.6") == {("db", "10.0.0.6")}


def test_a_file_that_is_up_to_date_is_not_written_to(file):
    edit(file, db="10.0.0.5")
    os.utime(file, (0, 0))

    edit(file, db="10.0.0.5")

    assert file.stat().st_mtime == 0


def test_the_file_does_not_grow_with_the_servers_that_have_come_and_gone(file):
    for number in range(200):
        edit(file, **{f"job-{number}": f"10.0.0.{number}"})

    assert len(file.read_bytes().splitlines()) < 10


def test_a_reader_meets_no_wrong_address_and_misses_no_name_that_stays(file, monkeypatch):
    """It may read any start of the file at one moment, and the rest at a later one."""
    states = [file.read_bytes()]

    def recorded(write):
        def record(*arguments):
            written = write(*arguments)
            states.append(file.read_bytes())
            return written

        return record

    tables = [
        {"db2": "10.0.0.15", "stays": "10.0.0.9", "web": "10.0.0.2"},
        {"stays": "10.0.0.9", "web": "10.0.0.21"},
        {"db": "10.0.0.1", "stays": "10.0.0.9", "db22": "10.0.0.3", "web": "10.0.0.21"},
    ]
    edit(file, **tables[0])
    monkeypatch.setattr(os, "pwrite", recorded(os.pwrite))
    monkeypatch.setattr(os, "write", recorded(os.write))
    for before, after in itertools.pairwise(tables):
        states[:] = [file.read_bytes()]
        assert edit(file, **after) == set(after.items())
        true = pairs(OWN) | set(before.items()) | set(after.items())
        for earlier, later in itertools.combinations(states, 2):
            for cut in range(len(earlier) + 1):
                seen = pairs(earlier[:cut] + later[cut:])
                assert ("stays", "10.0.0.9") in seen
                assert {each for each in seen if not each[0].endswith("-")} <= true


def test_a_full_disk_leaves_no_name_at_an_address_that_it_has_lost(file, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    edit(file, db="10.0.0.5")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "write", refuse)
        edit(file, db="10.0.0.6")

    assert pairs(file.read_bytes()) == pairs(OWN)
