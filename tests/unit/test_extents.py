import io
import os
import struct
import types

import pytest
from hypothesis import HealthCheck, given, settings, strategies

from nova_nested.protocol import extents

SIZE = 3 * 2**20 + 7
WRITES = strategies.lists(
    strategies.tuples(strategies.integers(0, SIZE - 9000), strategies.binary(max_size=9000))
)


def sent(file, writes, start=None):
    with file.open("wb+") as sparse:
        sparse.truncate(SIZE)
        for offset, data in writes:
            os.pwrite(sparse.fileno(), data, offset)
        extents.send(sparse, types.SimpleNamespace(sendall=(wire := io.BytesIO()).write), start)
    return wire.getvalue()


def received(wire, size=SIZE, at_once=2**20, start=None, copy=None, ends=None):
    source, copy = io.BytesIO(wire), copy or bytearray(size)

    def write(data, offset):
        if ends is not None:
            ends.append(offset + len(data))
        copy[offset : offset + len(data)] = data

    stream = types.SimpleNamespace(recv_into=lambda buffer: source.readinto(buffer[:at_once]))
    extents.receive(stream, size, write, start)
    return copy


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)
@given(WRITES, strategies.integers(500, 70_000))
def test_a_sparse_file_arrives_as_it_was_in_pieces_of_any_size(tmp_path, writes, at_once):
    wire = sent(tmp_path / "file", writes)

    assert received(wire, at_once=at_once) == (tmp_path / "file").read_bytes()
    assert len(wire) < 200 + len(writes) * 17_000


def test_a_full_file_arrives_within_its_budget(tmp_path):
    wire = sent(tmp_path / "file", [(0, content := os.urandom(SIZE))])

    assert received(wire) == content
    assert len(wire) <= extents.most_bytes(SIZE)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)
@given(WRITES, strategies.lists(strategies.floats(0, 1, exclude_max=True), max_size=4))
def test_a_file_that_is_cut_anywhere_goes_on_from_its_last_whole_extent(tmp_path, writes, cuts):
    copy, ends = bytearray(SIZE), [0]
    for share in cuts:
        wire = sent(tmp_path / "file", writes, start := ends[-1])
        with pytest.raises(extents.CutTransfer):
            received(wire[: int(len(wire) * share)], start=start, copy=copy, ends=ends)

    rest = sent(tmp_path / "file", writes, ends[-1])

    assert received(rest, start=ends[-1], copy=copy) == (tmp_path / "file").read_bytes()
    assert len(rest) <= extents.most_bytes(SIZE - ends[-1])


def test_a_resumable_stream_passes_on_no_extent_that_is_changed_or_of_another_start(tmp_path):
    wire, ends = sent(tmp_path / "file", [(8192, b"data")], start=4096), []

    for damaged, start in ((wire.replace(b"data", b"date"), 4096), (wire, 0)):
        with pytest.raises(extents.BrokenTransfer, match="hash is wrong"):
            received(damaged, start=start, ends=ends)

    assert ends == []


def test_a_sender_cannot_write_again_what_has_arrived(tmp_path):
    with pytest.raises(extents.BrokenTransfer, match="malformed"):
        received(sent(tmp_path / "file", [(0, b"data")], start=0), start=4096)


def test_every_cut_and_every_changed_byte_is_noticed(tmp_path):
    whole = sent(tmp_path / "file", [(8192, b"data")])

    for place in (*range(60), 2000, *range(len(whole) - 50, len(whole))):
        flipped = whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]
        for damaged in (whole[:place], flipped):
            with pytest.raises(extents.BrokenTransfer):
                received(damaged)


@pytest.mark.parametrize(
    "claimed",
    [[(SIZE - 511, 512)], [(1024, 512), (0, 512)], [(0, 1)], [(0, 0)], [(0, 2**20 + 512)]],
    ids=["beyond the end", "backwards", "tiny", "empty", "huge"],
)
def test_an_extent_that_no_sender_makes_is_refused(claimed):
    wire = extents.MAGIC + struct.pack("!Q", SIZE)
    wire += b"".join(struct.pack("!QQ", *each) + bytes(each[1]) for each in claimed)

    with pytest.raises(extents.BrokenTransfer, match="malformed"):
        received(wire)


def test_a_sender_cannot_choose_another_size(tmp_path):
    with pytest.raises(extents.BrokenTransfer, match="size that was announced"):
        received(sent(tmp_path / "file", []), SIZE - 1)
