"""Changing single settings of a #container-config. No error quotes a value: it may be secret."""

import codecs
from collections.abc import Mapping

import yaml

from nova_nested.common.exceptions import Unusable
from nova_nested.server_settings import container_config, nodes

_TEXT, _MAPPING = "tag:yaml.org,2002:str", "tag:yaml.org,2002:map"


def as_text(data: bytes) -> str:
    """Decode user data in any of the encodings that #container-config may have."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")


def with_variables(data: bytes, changes: Mapping[str, str | None]) -> bytes:
    """Set variables, or remove those given as None. Other values stay as typed, but comments go."""
    settings = container_config.parse(data) if data.strip() else container_config.Settings()
    if settings is None:
        raise Unusable(
            f"The server's user data is not a {nodes.HEADER}, and would be lost. "
            "Give the whole new configuration."
        )
    variables = {n: v for n, v in {**settings.env, **changes}.items() if v is not None}
    if variables == settings.env:
        return data
    documents = (e for e in yaml.compose_all(data, yaml.SafeLoader) if not nodes.is_null(e))
    pairs = [pair for each in documents for pair in each.value if pair[0].value.lower() != "env"]
    if variables:
        entries = [(_name(n), _quoted(v)) for n, v in variables.items()]
        pairs.insert(
            0,
            (yaml.ScalarNode(_TEXT, "env"), yaml.MappingNode(_MAPPING, entries, flow_style=False)),
        )
    document = yaml.MappingNode(_MAPPING, pairs, flow_style=False)
    written = yaml.serialize(document, Dumper=yaml.SafeDumper, allow_unicode=True, width=2**20)
    return f"{nodes.HEADER}\n{written}".encode()


def _name(name: str) -> yaml.ScalarNode:
    return yaml.ScalarNode(_TEXT, name) if name.isprintable() else _quoted(name)


def _quoted(value: str) -> yaml.ScalarNode:
    return yaml.ScalarNode(_TEXT, value, style='"')
