"""The lane that switches guards off is slow, so a renamed guard would go unnoticed for long."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_each_guard_that_a_test_switches_off_is_still_there():
    sources = "".join(each.read_text() for each in ROOT.glob("tests/functional/**/test_*.py"))
    guards = re.findall(r'"(nova_nested[\w.]+):([\w.]+)=', sources)

    def is_there(module, dotted):
        text = (ROOT / f"{module.replace('.', '/')}.py").read_text()
        # A word of a comment or a docstring does not count.
        nodes = ast.walk(ast.parse(text))
        names = {getattr(each, key, None) for each in nodes for key in ("name", "id", "attr")}
        return names.issuperset(dotted.split("."))

    assert len(guards) > 40
    assert [each for each in guards if not is_there(*each)] == []
