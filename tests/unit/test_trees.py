"""An update's exchange of trees keeps the data, through any crash and whatever a guest links."""

import contextlib
import itertools
import os
from pathlib import Path

import pytest

from nova_nested.agent.container import layouts, local_data
from nova_nested.agent.container.guest_files import GuestFiles
from nova_nested.agent.container.trees import Trees
from nova_nested.agent.errors import AgentError, UnusableImage

OLD = {"app": "1", "data/rows": "mine", "data/logs/today": "log", "srv/files/a": "a", "empty/": ""}
NEW = {"app": "2", "data/rows": "seed", "empty/seed": "seed"}
FOLDERS = ["/data", "/data/logs", "/srv/files", "/empty", "/missing"]
DATA = {name: text for name, text in OLD.items() if name not in ("app", "empty/")}


class Crash(BaseException):
    pass


def fill(root, entries):
    """A name that ends in a slash is a folder, and a text that starts with -> is a link."""
    root.mkdir(parents=True, exist_ok=True)
    for name, text in entries.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith("/"):
            (root / name).mkdir()
        elif text.startswith("->"):
            (root / name).symlink_to(text[2:])
        else:
            (root / name).write_text(text)


def contents(root):
    files = (Path(folder, name) for folder, _, names in os.walk(root) for name in names)
    return {str(e.relative_to(root)): e.read_text() for e in files if not e.is_symlink()}


def staged(top, old=OLD, new=NEW):
    fill(top / "root", old)
    (top / "resolv.conf").write_text("of the old image")
    (trees := Trees(top, "one")).begin()
    fill(trees.new, new)
    return trees


@contextlib.contextmanager
def crashing(after):
    """Yield a list that is empty if the work took no more than that many changes of names."""
    steps, crashed = itertools.count(), []

    def counted(real):
        def step(*arguments, **options):
            if next(steps) >= after:
                crashed.append(True)
                raise Crash
            return real(*arguments, **options)

        return step

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(Crash):
        for name in ("rename", "replace", "rmdir", "unlink"):
            patch.setattr(os, name, counted(getattr(os, name)))
        yield crashed


def test_the_new_tree_gets_the_data_and_an_empty_folder_the_images_files(tmp_path):
    trees = staged(tmp_path)

    trees.exchange(trees.plan(FOLDERS))
    trees.clean()

    assert contents(tmp_path) == {f"root/{name}": text for name, text in (NEW | DATA).items()}


def test_a_crash_at_any_step_and_then_at_any_step_of_the_way_back_loses_nothing(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("nova_nested.common.files.flush", lambda path: None)
    for forward in itertools.count():
        for back in itertools.count():
            trees = staged(top := tmp_path / f"{forward}-{back}")
            moves = trees.plan(FOLDERS)
            with crashing(forward) as was_cut:
                trees.exchange(moves)
            assert not trees.root.exists() or DATA.items() <= contents(trees.root).items()
            with crashing(back) as was_cut_again:
                trees.put_back(moves)
            trees.put_back(moves)

            assert (DATA | {"app": "1"}).items() <= contents(trees.root).items(), (forward, back)
            assert (trees.root / "empty").is_dir()
            assert (top / "resolv.conf").read_text() == "of the old image"
            if not was_cut_again:
                break
        if not was_cut:
            break
    assert forward > 5


def test_nothing_is_cleaned_away_while_the_data_are_between_the_trees(tmp_path):
    trees = staged(tmp_path)
    moves = trees.plan(FOLDERS)
    with crashing(6):
        trees.exchange(moves)
    assert not trees.root.exists()

    trees.clean()
    trees.put_back(moves)

    assert DATA.items() <= contents(trees.root).items()


def test_what_the_new_version_has_written_to_the_data_comes_back(tmp_path):
    trees = staged(tmp_path)
    trees.exchange(moves := trees.plan(FOLDERS))
    fill(trees.root, {"data/more": "new", "other": "new"})
    (tmp_path / "named").touch()

    trees.put_back(moves)

    assert contents(trees.root) == DATA | {"app": "1", "data/more": "new", "empty/seed": "seed"}
    assert not (tmp_path / "named").exists()


@pytest.mark.parametrize(
    ("old", "new", "folders", "place"),
    [
        ({"data": "->/var/db", "var/db/rows": "mine"}, {}, ["/data"], "data/rows"),
        ({"data/rows": "mine"}, {"data": "->var/db"}, ["/data"], "var/db/rows"),
        ({"data/wal": "->/wal", "wal/rows": "mine"}, {}, ["/data/wal", "/data"], "wal/rows"),
        ({"data": "->/\udcff", "\udcff/rows": "mine"}, {}, ["/data"], "data/rows"),
        ({"data": "mine"}, {"data/seed": "seed"}, ["/data"], "data"),
    ],
)
def test_a_folder_is_followed_through_the_links_of_each_tree(tmp_path, old, new, folders, place):
    trees = staged(tmp_path, old, new)

    trees.exchange(trees.plan(folders))

    assert contents(trees.root) == {place: "mine"}


@pytest.mark.parametrize("climb", ["", "../" * 30])
@pytest.mark.parametrize("where", ["old", "new", "on trial"])
def test_no_link_leads_an_update_to_the_hosts_files(tmp_path, where, climb):
    fill(hosts := tmp_path / "host", {"files/secret": "host"})
    link, data = {"srv": f"->{climb}{hosts}"}, {"srv/files/a": "a"}
    trees = staged(
        tmp_path / "disk", link if where == "old" else data, link if where == "new" else {}
    )

    trees.exchange(moves := trees.plan(["/srv/files"]))
    if where == "on trial":
        (trees.root / "srv").rename(trees.root / "moved")
        fill(trees.root, link)
    trees.put_back(moves)
    trees.clean()

    assert contents(hosts) == {"files/secret": "host"}
    assert "host" not in contents(tmp_path / "disk").values()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"a/b": "->/"}, {}),
        ({"a/b/rows": "mine"}, {"a/b": "->/"}),
        ({"a/b/rows": "mine"}, {"a": "a file"}),
        ({"a/b/rows": "mine", "c/rows": "mine too"}, {"c": "->/a/b"}),
        ({"a/b/c/rows": "mine", "c": "->/a/b/c"}, {}),
    ],
)
def test_data_that_would_have_no_place_of_their_own_fail_the_update(tmp_path, old, new):
    trees = staged(tmp_path, old, new)
    before = contents(trees.root)

    with pytest.raises(AgentError, match="have no place in the new image"):
        trees.exchange(trees.plan(["/a/b", "/c"]))

    assert contents(trees.root) == before


def test_a_guests_own_note_of_former_folders_names_nothing_outside_its_disk(tmp_path):
    fill(tmp_path, {local_data.FILE: '["../../etc", "/", "/proc/1", "//a/./b/"]'})

    assert local_data.former(GuestFiles(tmp_path)) == {"/etc", "/a/b"}


def test_an_image_declares_a_bounded_number_of_folders():
    def declaring(count):
        folders = ", ".join(f'"/{each}": {{}}' for each in range(count))
        return layouts.first_process(
            f'{{"config": {{"Volumes": {{{folders}}}}}}}', b'{"process": {}}'
        )

    assert declaring(2).volumes == ("/0", "/1")
    with pytest.raises(UnusableImage, match="length <= 64"):
        declaring(65)
