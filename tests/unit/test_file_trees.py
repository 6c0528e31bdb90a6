"""What a copy makes of its target, also when a hostile host sends it."""

import os
import stat

import pytest

from nova_nested.common import file_trees
from nova_nested.common.file_trees import CopyFailed
from nova_nested.protocol.exec_frames import Kind

END = (Kind.END, b"")


def entry(kind, name, link="", mode=0o755, owner=0):
    return Kind.ENTRY, file_trees.HEADER.pack(kind | mode, owner, 0, 0) + f"{name}\0{link}".encode()


def file(name, content=b"theirs", **fields):
    return [entry(stat.S_IFREG, name, **fields), (Kind.DATA, content), END]


def folder(name, *members, **fields):
    return [entry(stat.S_IFDIR, name, **fields), *(e for each in members for e in each), END]


def link(name, to):
    return [entry(stat.S_IFLNK, name, to)]


def receive(frames, target, source="/asked"):
    receiver = file_trees.Receiver(iter(frames), keep_owners=False, is_trusted=False)
    receiver.receive(str(target), file_trees.name_of(source))
    return receiver.skipped


def sent(source, follow_link=False):
    frames = []
    file_trees.Sender(lambda *frame: frames.append(frame)).send(source, follow_link)
    return frames


def copy(source, target, **options):
    return receive(sent(source, **options), target, source)


def listing(top):
    """Each file's content, or what a link says."""
    return {
        str(each.relative_to(top)): f"-> {each.readlink()}"
        if each.is_symlink()
        else each.read_text()
        for each in top.rglob("*")
        if each.is_symlink() or each.is_file()
    }


@pytest.fixture
def here(tmp_path, monkeypatch):
    """Has `from` with a file, a link and a folder, and `to` with a file and a folder."""
    for each in ("from/dir/sub", "to/there"):
        (tmp_path / each).mkdir(parents=True)
    for name, content in {"from/file": "f", "from/dir/sub/é": "s", "to/old": "o"}.items():
        (tmp_path / name).write_text(content)
    (tmp_path / "from/link").symlink_to("dir")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("source", "target", "made"),
    [
        ("file", "new", {"new": "f"}),
        ("file", "old", {"old": "f"}),
        ("file", "there", {"there/file": "f"}),
        ("dir", "new", {"new/sub/é": "s"}),
        ("dir/.", "new/", {"new/sub/é": "s"}),
        ("dir", "there", {"there/dir/sub/é": "s"}),
        ("dir/", "there/", {"there/dir/sub/é": "s"}),
        ("dir/.", "there", {"there/sub/é": "s"}),
        ("dir/sub/..", "there", {"there/sub/é": "s"}),
        ("link", "there", {"there/link": "-> dir"}),
        ("link/", "there", {"there/link/sub/é": "s"}),
    ],
)
def test_the_target_is_chosen_as_docker_does(here, source, target, made):
    copy(f"from/{source}", f"to/{target}")

    assert listing(here / "to") == {"old": "o"} | made


@pytest.mark.parametrize(
    ("source", "target", "error"),
    [
        ("from/file", "to/new/", "There is no folder to/new/"),
        ("from/file", "to/new/file", "Cannot write to to/new: No such file"),
        ("from/dir", "to/old", "to/old is of another kind"),
        ("from/absent", "to", "Cannot read from/absent: No such file"),
        ("from/file", "from/link", "from/link is a link"),
        ("/dev/null", "to", "is a device"),
    ],
)
def test_what_cannot_be_copied_is_refused(here, source, target, error):
    before = listing(here)

    with pytest.raises(CopyFailed, match=error):
        copy(source, target)

    assert listing(here) == before


def test_a_pipe_is_neither_read_nor_replaced_and_modes_and_times_are_kept(here):
    os.mkfifo("from/dir/pipe")
    for each, mode in (("from/dir/sub/é", 0o640), ("from/dir/sub", 0o550)):
        (here / each).chmod(mode)
        os.utime(each, ns=(0, 12345))

    assert copy("from/link", "to", follow_link=True) == ["from/link/pipe"]

    made = [(here / "to/link" / each).stat() for each in ("sub/é", "sub")]
    assert [(s.st_mode & 0o7777, s.st_mtime_ns) for s in made] == [(0o640, 12345), (0o550, 12345)]
    with pytest.raises(CopyFailed, match="of another kind"):
        copy("from/file", "from/dir/pipe")


def test_a_copy_that_is_cut_anywhere_fails_and_leaves_no_part_of_a_file(here):
    frames = sent("from/file")

    for count in range(len(frames)):
        with pytest.raises(CopyFailed, match="ended before the copy did"):
            receive(frames[:count], "to/old")
        assert listing(here / "to") == {"old": "o"}
    with pytest.raises(CopyFailed, match="ended before the copy did"):
        receive(sent("from/dir")[:-1], "to")


HOSTILE = {
    "parent": lambda _: folder("", folder("..", folder("..", file("old")))),
    "path": lambda _: folder("", file("../../old")),
    "absolute": lambda top: folder("", file(f"{top}/old")),
    "dot": lambda _: folder("", folder(".", mode=0o777)),
    "nul": lambda _: folder("", file("a\0b")),
    "through-a-link": lambda top: folder("", link("out", top), folder("out", file("old"))),
    "path-through-a-link": lambda top: folder("", link("out", top), file("out/old")),
    "device": lambda _: folder("", [entry(stat.S_IFCHR, "null")]),
    "no-owner": lambda _: folder("", file("a", owner=2**32 - 1)),
    "short": lambda _: folder("", [(Kind.ENTRY, b"x")]),
    "long-name": lambda _: folder("", file("\x1b" * 5000)),
    "output": lambda _: folder("", [(Kind.STDOUT, b"\x1b[2J")]),
    "escapes": lambda _: folder("", [(Kind.FAILURE, b"\x1b[2J")]),
}


def outside(here):
    return {name: each for name, each in listing(here).items() if "/there/asked/" not in name}


@pytest.mark.parametrize("trick", HOSTILE)
def test_a_hostile_copy_is_refused_and_writes_nothing_outside_its_target(here, trick):
    before = outside(here)

    with pytest.raises(CopyFailed) as refusal:
        receive(HOSTILE[trick](here / "to"), "to/there")

    assert outside(here) == before
    assert str(refusal.value).isprintable() and len(str(refusal.value)) < 1100


def test_a_host_chooses_no_name_no_setuid_and_no_mode_of_a_folder_that_is_there(here):
    before, mode = outside(here), (here / "to/there").stat().st_mode
    members = link("a", here / "to/old"), file("a", mode=0o6755)

    receive([*folder("../old", *members), *file("second")], "to/there")
    receive(folder("", mode=0o777), "to/there", "/asked/.")

    assert outside(here) == before
    assert (here / "to/there/asked/a").lstat().st_mode == stat.S_IFREG | 0o755
    assert (here / "to/there").stat().st_mode == mode


def test_a_link_from_an_earlier_copy_does_not_lead_the_next_one_out(here):
    receive(link("", here / "to/old"), "to/there/asked")

    with pytest.raises(CopyFailed, match="is a link"):
        receive(file(""), "to/there/asked")
    receive(file(""), "to/there")

    assert listing(here / "to") == {"old": "o", "there/asked": "theirs"}


def endless(first, repeated):
    yield first
    while True:
        yield from repeated


@pytest.mark.parametrize(
    ("first", "repeated", "error"),
    [
        (stat.S_IFREG, [(Kind.DATA, bytes(1000))], "GiB"),
        (stat.S_IFDIR, file("a", b""), "over 200 files"),
        (stat.S_IFDIR, [(Kind.SKIPPED, b"a")], "over 200 files"),
        (stat.S_IFDIR, [entry(stat.S_IFDIR, "a")], "over 128 deep"),
    ],
    ids=["bytes", "files", "skipped", "depth"],
)
def test_a_copy_without_end_is_stopped(here, monkeypatch, first, repeated, error):
    monkeypatch.setattr(file_trees, "MOST_BYTES", 10**5)
    monkeypatch.setattr(file_trees, "MOST_ENTRIES", 200)

    with pytest.raises(CopyFailed, match=error):
        receive(endless(entry(first, ""), repeated), "to")
