"""Hooking nova-nested into the configuration of Nova and Neutron, and out again.

Each file gets one marked block at its end. oslo.config lets a later value win, so nothing that the
operator wrote is changed, and removing the block undoes it all.
"""

import os
import re
from pathlib import Path

from oslo_config import cfg, iniparser

from nova_nested.common import files
from nova_nested.common.exceptions import ConfigError

FILTERS = (
    *("NestedZoneFilter", "NestedRuntimeFilter", "NestedNetworkFilter"),
    *("NestedDepthFilter", "NestedAntiAffinityFilter"),
)
FILTER_LOADER = "nova_nested.scheduler.all_filters"
WEIGHER_LOADER = "nova_nested.scheduler.all_weighers"
NOVA_DEFAULTS = {
    "available_filters": ["nova.scheduler.filters.all_filters"],
    "enabled_filters": [
        *("ComputeFilter", "ComputeCapabilitiesFilter", "ImagePropertiesFilter"),
        *("ServerGroupAntiAffinityFilter", "ServerGroupAffinityFilter"),
    ],
    "weight_classes": ["nova.scheduler.weights.all_weighers"],
}
_BEGIN, _END = "# BEGIN nova-nested", "# END nova-nested"
_BLOCK = re.compile(rf"\n{_BEGIN}\r?\n.*?{_END}(\r?\n|\Z)", re.DOTALL)
_APPLICATION = re.compile(
    r"^([^#;\n]*?\s)(nested )?(osapi_compute_app_v21)(?=[ \t]*\r?$)", re.MULTILINE
)
_PASTE_FILTER = "[filter:nested]\nuse = egg:nova-nested#nova"

Sections = dict[str, dict[str, list[str]]]


def enable(nova: Path | None, paste: Path | None, ml2: Path | None) -> None:
    """Add our hooks. A repeat is safe, and picks up what the operator has changed since."""
    changed = {}
    if nova:
        own = _parse(nova, _without_block(nova))
        loaders = (
            []
            if own.get("filter_scheduler", {}).get("available_filters")
            else NOVA_DEFAULTS["available_filters"]
        )
        filters = dict.fromkeys([*scheduler_list(own, "enabled_filters"), *FILTERS])
        weighers = dict.fromkeys([*scheduler_list(own, "weight_classes"), WEIGHER_LOADER])
        changed[nova] = _without_block(nova) + _block(
            "[filter_scheduler]",
            *(f"available_filters = {each}" for each in (*loaders, FILTER_LOADER)),
            f"enabled_filters = {','.join(filters)}",
            f"weight_classes = {','.join(weighers)}",
        )
    if paste:
        piped, count = _APPLICATION.subn(r"\1nested \3", _without_block(paste))
        if not count:
            raise ConfigError(
                f"{paste} has no pipeline of the compute API. Give Nova's api-paste.ini."
            )
        changed[paste] = piped + _block(_PASTE_FILTER)
    if ml2:
        drivers = listed(_parse(ml2, _without_block(ml2)), "ml2", "mechanism_drivers")
        if not drivers:
            raise ConfigError(f"{ml2} sets no mechanism_drivers. Give the file that does.")
        wanted = ",".join(dict.fromkeys(["nested", *drivers]))
        changed[ml2] = _without_block(ml2) + _block("[ml2]", f"mechanism_drivers = {wanted}")
    for path, text in changed.items():
        _write(path, text)


def disable(*paths: Path | None) -> None:
    for path in filter(None, paths):
        _write(path, _APPLICATION.sub(r"\1\3", _without_block(path)))


def read(*paths: Path) -> Sections:
    return _parse(paths[-1], "\n".join(map(_text, paths)))


def listed(sections: Sections, section: str, option: str) -> list[str]:
    last = sections.get(section, {}).get(option, [""])[-1]
    return [each.strip() for each in last.split(",") if each.strip()]


def scheduler_list(sections: Sections, option: str) -> list[str]:
    return listed(sections, "filter_scheduler", option) or NOVA_DEFAULTS[option]


def is_in_every_pipeline(paste: Path) -> bool:
    text = _text(paste)
    found = _APPLICATION.findall(text)
    return bool(found) and all(each[1] for each in found) and "egg:nova-nested#nova" in text


def _block(*lines: str) -> str:
    return "\n".join(("", _BEGIN, *lines, _END, ""))


def _without_block(path: Path) -> str:
    return _BLOCK.sub("", _text(path))


def _text(path: Path) -> str:
    try:
        return path.read_bytes().decode(errors="surrogateescape")
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def _parse(path: Path, text: str) -> Sections:
    sections: Sections = {}
    try:
        iniparser.BaseParser.parse(cfg.ConfigParser(str(path), sections), text.splitlines())
    except iniparser.ParseError as error:
        raise ConfigError(f"{path} does not parse: {error}. Correct it.") from None
    return sections


def _write(path: Path, text: str) -> None:
    path, before = path.resolve(), path.stat()
    files.write_atomically(path, text.encode(errors="surrogateescape"), before.st_mode & 0o777)
    os.chown(path, before.st_uid, before.st_gid)
