"""What the contributor's guide says of the tree and of CI."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "nova_nested"
GUIDE = (ROOT / "doc/source/contributing.md").read_text().partition("## A map of the code")[2]
PATHS = set(re.findall(r"`([a-z_0-9/]+(?:/|\.py))`", GUIDE))


def test_every_path_in_the_map_exists():
    assert [each for each in PATHS if not (SOURCE / each).exists()] == []


def test_the_map_has_every_part_of_the_package_and_of_the_worker():
    parts = {
        f"{each.relative_to(SOURCE)}{'/' * each.is_dir()}"
        for folder in (SOURCE, SOURCE / "compute")
        for each in folder.glob("[a-z]*")
        if each.suffix == ".py" or (each / "__init__.py").exists()
    }

    assert parts - PATHS == set()


def test_every_functional_file_has_a_test_in_ci():
    command = [sys.executable, "-m", "pytest", "--co", "--verbosity=-1", "tests/functional"]
    listed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    files = (each.relative_to(ROOT) for each in ROOT.glob("tests/functional/**/test_*.py"))

    assert [each for each in files if f"{each}::" not in listed] == []
