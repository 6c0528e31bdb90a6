import pytest
from hypothesis import HealthCheck, given, settings, strategies

from nova_nested.agent import extents
from nova_nested.agent.errors import AgentError

SIZE = 2**20
WRITES = strategies.lists(
    strategies.tuples(strategies.integers(0, SIZE - 9000), strategies.binary(max_size=9000))
)


def packed(file, writes, chunk=5000):
    with file.open("wb") as sparse:
        sparse.truncate(SIZE)
        for offset, data in writes:
            sparse.seek(offset)
            sparse.write(data)
    source = extents.Packed(file)
    return b"".join(source.read(offset, chunk) for offset in range(0, source.size, chunk))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)
@given(WRITES, strategies.integers(500, 70_000))
def test_a_sparse_file_arrives_as_it_was_in_chunks_of_any_size(tmp_path, writes, chunk):
    (tmp_path / "packed").write_bytes(packed(tmp_path / "file", writes, chunk))

    extents.unpack(tmp_path / "packed", tmp_path / "copy", SIZE)

    assert (tmp_path / "copy").read_bytes() == (tmp_path / "file").read_bytes()
    assert (tmp_path / "packed").stat().st_size < 100 + len(writes) * 17_000


def test_every_cut_and_every_changed_byte_is_noticed(tmp_path):
    whole = packed(tmp_path / "file", [(8192, b"data")])

    for place in (*range(80), 2000, len(whole) - 1):
        flipped = whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]
        for damaged in (whole[:place], flipped, whole + b"x"):
            (tmp_path / "packed").write_bytes(damaged)
            with pytest.raises(AgentError, match="arrived damaged"):
                extents.unpack(tmp_path / "packed", tmp_path / "copy", SIZE)


def test_another_host_cannot_ask_for_a_disk_beyond_the_limit(tmp_path):
    (tmp_path / "packed").write_bytes(packed(tmp_path / "file", []))

    with pytest.raises(AgentError):
        extents.unpack(tmp_path / "packed", tmp_path / "copy", SIZE - 1)
