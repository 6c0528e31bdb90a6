"""The agent's unpacker, with real tar and real mounts, aimed at a folder of the test's own."""

import contextlib
import subprocess
import tarfile

import pytest

from nova_nested.agent.container import unpacking
from nova_nested.agent.errors import AgentError
from nova_nested.agent.state import space
from tests.functional.archives import member

TRUSTING_TAR = (*unpacking._TAR, "--absolute-names")


def escapes(outside):
    climb = "../" * 30 + str(outside).lstrip("/")
    return {
        "dot dot": [member(f"{climb}/new", content=b"owned")],
        "absolute": [member(f"{outside}/kept", content=b"owned")],
        "symlink": [
            member("out", tarfile.SYMTYPE, linkname=str(outside)),
            member("out/new", content=b"owned"),
        ],
        "relative symlink": [
            member("out", tarfile.SYMTYPE, linkname=climb),
            member("out/kept", content=b"owned"),
        ],
        "hard link": [
            member("in", tarfile.LNKTYPE, linkname=f"{outside}/kept"),
            member("in", content=b"owned"),
        ],
    }


def surroundings(tmp_path):
    return tmp_path / "stage", space.FreeSpace(tmp_path, 0)


def unpack_each_escape(tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "kept").write_text("kept")
    for name, members in escapes(outside).items():
        with tarfile.open(tmp_path / "archive", "w") as archive:
            for each in members:
                archive.addfile(*each)
        with contextlib.suppress(AgentError):
            unpacking.unpack(tmp_path / "archive", tmp_path / name, 1, *surroundings(tmp_path))
    return {file.name: file.read_text() for file in outside.iterdir()}


@pytest.mark.guard("here", "nova_nested.agent.container.unpacking:_TAR=(*_TAR, '--absolute-names')")
def test_tar_alone_keeps_paths_and_links_inside(tmp_path, monkeypatch):
    monkeypatch.setattr(unpacking.mounts, "seal_all_but", lambda *writable: None)

    assert unpack_each_escape(tmp_path) == {"kept": "kept"}


@pytest.mark.guard("here", "nova_nested.agent.system.mounts:seal_all_but=lambda *writable: None")
def test_the_sealed_mounts_alone_keep_paths_and_links_inside(tmp_path, monkeypatch):
    monkeypatch.setattr(unpacking, "_TAR", TRUSTING_TAR)

    assert unpack_each_escape(tmp_path) == {"kept": "kept"}


@pytest.mark.guard(
    "here",
    "nova_nested.agent.system.ext4:make="
    "lambda file, size, *more, real=make: real(file, size + 2**30, *more)",
)
@pytest.mark.slow
def test_a_decompression_bomb_fills_no_more_than_the_flavor(tmp_path):
    bomb = "truncate -s 1100M zeros && tar --zstd -cf bomb zeros"
    subprocess.run(["sh", "-c", bomb], cwd=tmp_path, check=True)

    try:
        with pytest.raises(AgentError, match="unpacks to more than the flavor's 1 GiB"):
            unpacking.unpack(tmp_path / "bomb", tmp_path / "image", 1, *surroundings(tmp_path))
    finally:
        (tmp_path / "image").unlink()
