"""What the contributor's guide says of the tree and of CI."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "nova_nested"
GUIDE = (ROOT / "doc/source/contributing/index.md").read_text().partition("## A map of the code")[2]
PATHS = set(re.findall(r"`([a-z_0-9/]+(?:/|\.py))`", GUIDE))


def test_every_path_in_the_map_exists():
    assert [each for each in PATHS if not (SOURCE / each).exists()] == []


def test_the_map_has_every_part_of_the_package_the_worker_and_the_agent():
    parts = {
        f"{each.relative_to(SOURCE)}{'/' * each.is_dir()}"
        for folder in (SOURCE, SOURCE / "compute", SOURCE / "agent")
        for each in folder.glob("[a-z]*")
        if each.suffix == ".py" or (each / "__init__.py").exists()
    }

    assert parts - PATHS == set()
