"""The wheel and the sdist, and what installing them brings along."""

import itertools
import shutil
import subprocess
import sys
import tarfile
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import msgspec
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from nova_nested.cmd.agent_package import formats
from nova_nested.protocol import values

ROOT = Path(__file__).parents[2]
REQUIRED = [Requirement(each) for each in metadata.requires("nova-nested")]
SHIPPED = {each.name for each in (*ROOT.glob("etc/*/*.sample"), *ROOT.glob("etc/*/*.service"))}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The sdist, and the wheel that is made of it."""
    source = tmp_path_factory.mktemp("source")
    for name in ("ansible_collections", "etc", "nova_nested"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("LICENSE", "README.md", "pyproject.toml", "setup.cfg"):
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", source], check=True)
    return next(source.glob("dist/*.tar.gz")), next(source.glob("dist/*.whl"))


def test_both_carry_the_units_the_samples_and_the_policy(built):
    with tarfile.open(built[0]) as sdist, zipfile.ZipFile(built[1]) as wheel:
        for names in (sdist.getnames(), wheel.namelist()):
            assert {Path(each).name for each in names} > SHIPPED | {"join.sh", "after-install.sh"}
    assert {"policy.yaml.sample", "nova-nested-compute.service"} < SHIPPED


def test_the_wheel_carries_every_file_of_the_dashboard_and_of_the_collection(built):
    folders = (ROOT / "nova_nested/dashboard", ROOT / "ansible_collections")
    files = {e for folder in folders for e in folder.rglob("*.*") if e.suffix != ".pyc"}

    with zipfile.ZipFile(built[1]) as wheel:
        assert not {str(each.relative_to(ROOT)) for each in files} - set(wheel.namelist())


def test_the_package_alone_requires_nothing_and_each_command_names_its_extra(built, tmp_path):
    venv.create(tmp_path)
    install = ["--python", tmp_path / "bin/python", "install", "--no-index", "--no-compile"]
    subprocess.run([sys.executable, "-m", "pip", *install, built[1]], check=True)

    for command in tmp_path.glob("bin/nova-nested-*"):
        part = command.name.rpartition("-")[2]
        done = subprocess.run([command, "--help"], capture_output=True, text=True)
        extra = part if part in ("agent", "lab") else "server"
        assert f"Install 'nova-nested[{extra}]'" in done.stderr, command.name
    assert len(list(tmp_path.glob("bin/nova-nested-*"))) == 9


def test_every_floor_is_the_version_that_is_tested():
    lines = (ROOT / "locks/2026.1.txt").read_text().splitlines()[1:]
    tested = dict(each.split("==") for each in lines)

    floors = {
        canonicalize_name(each.name): bound.version
        for each in REQUIRED
        for bound in each.specifier
        if bound.operator == ">="
    }

    assert floors == {name: tested[name] for name in floors}
    assert floors.keys() == {canonicalize_name(e.name) for e in REQUIRED} - {"nova-nested"}


def git(folder, *words):
    who = ("-c", "user.name=A", "-c", "user.email=a@example.com")
    return subprocess.check_output(["git", "-C", folder, *who, *words], text=True).strip()


def version_in(folder):
    command = [sys.executable, "-m", "setuptools_scm"]
    return Version(subprocess.check_output(command, cwd=folder, text=True))


def test_the_version_rises_with_each_commit_and_is_above_the_first_releases(built, tmp_path):
    (source := tmp_path / "source").mkdir()
    shutil.copy(ROOT / "pyproject.toml", source)
    git(source, "init", "--quiet")
    git(source, "add", ".")
    found = [Version("0.1.0"), Version(built[1].name.split("-")[1])]
    for tag in (None, None, "0.2.0rc1", None, "0.2.0", None):
        git(source, "commit", "--quiet", "--allow-empty", "--message=next")
        if tag:
            git(source, "tag", tag)
        found.append(version_in(source))
    git(tmp_path, "clone", "--quiet", "--depth=1", "--no-tags", source.as_uri(), "shallow")

    assert found == sorted(set(found))
    assert found[-1].public == "0.2.0.post1"
    assert version_in(tmp_path / "shallow") > found[0]
    for older, newer in itertools.pairwise(map(str, found)):
        assert msgspec.convert(newer, values.Word)
        older, newer = map(formats.native_version, (older, newer))
        subprocess.run(["dpkg", "--compare-versions", older, "lt", newer], check=True)
        compared = f"%{{lua:print(rpm.vercmp('{older}', '{newer}'))}}"
        assert subprocess.check_output(["rpm", "--eval", compared]) == b"-1\n"
