"""The key `ports`, in Compose's short and long forms."""

import dataclasses
import re

import yaml

from nova_nested.common import host_ports
from nova_nested.server_settings.nodes import fields, items, mistake, text

MOST = 128
_RANGE = re.compile(r"([0-9]{1,5})(?:-([0-9]{1,5}))?")
_FORM = 'write a port as "HOST:CONTAINER" or "HOST:CONTAINER/udp", such as "8080:80"'


@dataclasses.dataclass(frozen=True)
class PublishedPort:
    """A container's port that is open on its host's own addresses."""

    host_port: int
    container_port: int
    protocol: str = "tcp"


def read(node: yaml.Node) -> tuple[PublishedPort, ...]:
    found: dict[tuple[int, str], PublishedPort] = {}
    for entry in items(node, MOST):
        for port in _ports_of(entry):
            if use := host_ports.RESERVED.get(name := host_ports.name_of(port)):
                raise mistake(entry, f"every host keeps port {name} for {use}. Publish another")
            if found.setdefault((port.host_port, port.protocol), port) != port:
                raise mistake(entry, "this port of the host is there twice. Remove one")
            if len(found) > MOST:
                raise mistake(entry, f"more than {MOST} ports are published. Name fewer")
    return tuple(found.values())


def _ports_of(node: yaml.Node) -> list[PublishedPort]:
    if isinstance(node, yaml.MappingNode):
        given = fields(node, dict.fromkeys(("published", "target", "protocol"), text))
        outer, inner = given.get("published", ""), given.get("target", "")
        protocol = given.get("protocol", "")
    else:
        both, _, protocol = text(node).partition("/")
        outer, _, inner = both.rpartition(":")
    if ":" in outer:
        raise mistake(node, "a port opens on all of the host's addresses. Remove the address")
    if (protocol := protocol.lower() or "tcp") not in ("tcp", "udp"):
        raise mistake(node, "a port's protocol must be tcp or udp")
    on_host, in_container = _numbers(node, outer), _numbers(node, inner)
    if len(on_host) != len(in_container):
        raise mistake(node, "the two ranges of ports differ in length. Make them equal")
    return [PublishedPort(*each, protocol) for each in zip(on_host, in_container, strict=True)]


def _numbers(node: yaml.Node, typed: str) -> range:
    if not (match := _RANGE.fullmatch(typed)):
        raise mistake(node, _FORM)
    first, last = int(match[1]), int(match[2] or match[1])
    if not 1 <= first <= last <= 65535:
        raise mistake(node, "a port must be from 1 to 65535, and a range start with its lowest")
    return range(first, last + 1)
