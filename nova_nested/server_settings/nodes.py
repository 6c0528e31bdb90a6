"""Reading the YAML nodes of #container-config. No error quotes a value: it may be secret."""

import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import yaml

from nova_nested.common.exceptions import Unusable

HEADER = "#container-config"
_NOT_PASSABLE = re.compile("[\0\ud800-\udfff]")

Reader = Callable[[yaml.Node], Any]


def mistake(node: yaml.Node, what: str) -> Unusable:
    return Unusable(f"{HEADER}, line {node.start_mark.line + 1}: {what}.")


def is_null(node: yaml.Node) -> bool:
    return bool(node.tag == "tag:yaml.org,2002:null")


def pairs(
    node: yaml.MappingNode, fold: Callable[[str], str] = str
) -> Iterator[tuple[str, yaml.Node, yaml.Node]]:
    seen = set()
    for key, value in node.value:
        if (name := fold(text(key))) in seen:
            raise mistake(key, "this key is there twice. Remove one")
        seen.add(name)
        yield name, key, value


def text(node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise mistake(node, "a single value belongs here. If it is one, put it in quotes")
    # A password that starts with ! or & would be taken for a tag or an anchor, and be lost.
    is_swallowed = not node.value and not node.style and node.end_mark.index > node.start_mark.index
    if is_swallowed or not node.tag.startswith("tag:yaml.org,2002:"):
        raise mistake(node, "a value starts with ! or &. Put it in quotes")
    if _NOT_PASSABLE.search(node.value):
        raise mistake(node, "an escape gives what no program can be passed. Use single quotes")
    return str(node.value)


def arguments(node: yaml.Node) -> tuple[str, ...]:
    if isinstance(node, yaml.SequenceNode):
        return tuple(map(text, node.value))
    try:
        return tuple(shlex.split(text(node)))
    except ValueError:
        raise mistake(node, "a quote is not closed. Close it, or write a list") from None


def fields(node: yaml.Node, readers: Mapping[str, Reader]) -> dict[str, Any]:
    """Read each key of a mapping with its reader. Keys with no value are left out."""
    if not isinstance(node, yaml.MappingNode):
        raise mistake(node, "write each setting as 'key: value', with a space after the colon")
    found = {}
    for name, key, value in pairs(node, str.lower):
        if name not in readers:
            raise mistake(key, f"there is no such key. Use {', '.join(readers)}")
        if not is_null(value):
            found[name] = readers[name](value)
    return found


def items(node: yaml.Node, most: int) -> list[yaml.Node]:
    """The items of a list. Any other value counts as a list of one."""
    found = node.value if isinstance(node, yaml.SequenceNode) else [node]
    if len(found) > most:
        raise mistake(node, f"this list has more than {most} items. Shorten it")
    return list(found)
