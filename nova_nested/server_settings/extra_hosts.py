"""The key `extra_hosts`, as a mapping or as Compose's list."""

import ipaddress
import re

import yaml

from nova_nested.server_settings.nodes import items, mistake, pairs, text

_MOST = 256
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}")
_FORM = "write a host under extra_hosts as 'NAME: ADDRESS' or '- NAME=ADDRESS'"


def read(node: yaml.Node) -> dict[str, tuple[str, ...]]:
    """The addresses of each name."""
    if isinstance(node, yaml.MappingNode):
        entries = (
            (each, name, text(each))
            for name, _, value in pairs(node)
            for each in items(value, _MOST)
        )
    else:
        entries = (_split(each) for each in items(node, _MOST))
    found: dict[str, tuple[str, ...]] = {}
    for count, (place, name, address) in enumerate(entries, start=1):
        if not _NAME.fullmatch(name):
            raise mistake(place, f"{_FORM}, with only letters, digits, dots and hyphens in a name")
        if count > _MOST:
            raise mistake(place, f"extra_hosts has more than {_MOST} addresses. Use a DNS server")
        found[name] = (*found.get(name, ()), _address(place, address))
    return found


def _split(node: yaml.Node) -> tuple[yaml.Node, str, str]:
    typed = text(node) if isinstance(node, yaml.ScalarNode) else ""
    name, _, address = typed.partition("=" if "=" in typed else ":")
    return node, name, address


def _address(node: yaml.Node, typed: str) -> str:
    try:
        address = ipaddress.ip_address(typed.removeprefix("[").removesuffix("]"))
    except ValueError:
        raise mistake(node, f"{_FORM}, with an IPv4 or IPv6 address") from None
    if "%" in typed:
        raise mistake(node, "an address under extra_hosts cannot name an interface. Remove that")
    return str(address)
