"""What the contributor's guide says of the tree."""

import re

from tests import pages

SOURCE = pages.ROOT / "nova_nested"
GUIDE = pages.text("contributing/code") + pages.text("contributing/walkthroughs")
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
