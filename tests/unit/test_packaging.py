"""The wheel and the sdist, and what installing them brings along."""

import shutil
import subprocess
import sys
import tarfile
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import grimp
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from nova_nested.lab import vm_image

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
            assert {Path(each).name for each in names} > SHIPPED | {"join.sh"}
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


def test_the_labs_vm_image_has_every_package_that_the_agent_imports():
    graph = grimp.build_graph("nova_nested", cache_dir=None)
    modules = graph.find_upstream_modules("nova_nested.agent", as_package=True) - {"nova_nested"}

    assert {each.split(".")[1] for each in modules} <= set(vm_image._AGENT_PARTS)
