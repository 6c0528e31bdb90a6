"""The sections of agent.conf that each offer a device."""

import configparser
import dataclasses
import re
from collections.abc import Mapping
from typing import Literal, get_args

from nova_nested.protocol import devices

SECTION_PREFIX = "device."
KindName = Literal["cdi", "node", "pci"]

_KINDS: tuple[KindName, ...] = get_args(KindName)
_MOST_NAMES = 32
# The settings that are true or false, each with the kind that has it.
_SWITCHES = {"reset": "pci", "root_hooks": "cdi"}
# The form of each kind's names, with an example.
_FORMS = {
    "cdi": (r"[A-Za-z][\w.-]*/[A-Za-z0-9][\w.-]*=[A-Za-z0-9][\w.:-]*", "nvidia.com/gpu=0"),
    "node": (r"/dev(/(?!\.\.?(/|$))[^/\0]+)+", "/dev/dri/renderD128"),
    "pci": (r"([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]", "0000:3b:00.0"),
}


@dataclasses.dataclass(frozen=True)
class DeviceConfig:
    """An offered device. A server gets all of its names together."""

    id: str
    kind: KindName
    names: tuple[str, ...]
    type: str
    model: str | None = None
    # False accepts a PCI device that cannot be reset between two servers.
    reset: bool = True
    # Allows the CDI hooks that run as the host's root.
    root_hooks: bool = False


def label(words: str) -> str:
    """Turn words such as "NVIDIA A100" into the form that the cloud takes: nvidia-a100."""
    return "-".join(re.findall("[a-z0-9]+", words.lower()))


def parse(sections: Mapping[str, Mapping[str, str]]) -> dict[str, DeviceConfig]:
    """Read the devices among a file's sections, by ID. Raises ValueError."""
    found = {}
    for title, settings in sections.items():
        if title.startswith(SECTION_PREFIX):
            try:
                device = _device(title.removeprefix(SECTION_PREFIX), settings)
            except ValueError as error:
                raise ValueError(f"in [{title}], {error}") from None
            found[device.id] = device
    if len(found) > devices.MAX_DEVICES:
        raise ValueError(f"a host can offer {devices.MAX_DEVICES} devices, and not {len(found)}")
    owners: dict[str, str] = {}
    for device in found.values():
        for name in device.names:
            if (other := owners.setdefault(name, device.id)) != device.id:
                raise ValueError(f"the devices {other} and {device.id} both name {name}")
    return found


def _device(device_id: str, settings: Mapping[str, str]) -> DeviceConfig:
    if not re.match(devices.LABEL_PATTERN, device_id) or len(device_id) > devices.MAX_LABEL:
        raise ValueError(
            f"the ID must be up to {devices.MAX_LABEL} small letters, digits and hyphens, "
            f"as in [{SECTION_PREFIX}gpu0]"
        )
    known = (*_KINDS, "type", "model", *_SWITCHES)
    if unknown := sorted(set(settings) - set(known)):
        raise ValueError(f"{unknown[0]} is not one of {', '.join(known)}")
    kinds = [each for each in _KINDS if each in settings]
    if len(kinds) != 1:
        raise ValueError(f"exactly one of {', '.join(_KINDS)} must name the device")
    if "type" not in settings:
        raise ValueError("type is missing, as in 'type = gpu'")
    return DeviceConfig(
        id=device_id,
        kind=kinds[0],
        names=_names(kinds[0], settings[kinds[0]]),
        type=_label("type", settings["type"]),
        model=_label("model", settings["model"]) if settings.get("model") else None,
        **{name: _switch(name, settings, kinds[0]) for name in _SWITCHES if name in settings},
    )


def _switch(name: str, settings: Mapping[str, str], kind: KindName) -> bool:
    if kind != _SWITCHES[name]:
        raise ValueError(f"{name} is only for a {_SWITCHES[name]} device")
    if (state := configparser.ConfigParser.BOOLEAN_STATES.get(settings[name].lower())) is None:
        raise ValueError(f"{name} must be true or false")
    return state


def _names(kind: KindName, value: str) -> tuple[str, ...]:
    form, example = _FORMS[kind]
    names = [each.strip("\"',") for each in re.split(r"\s+|,(?=/dev/)", value)]
    if kind != "node":
        # Only a path may have a comma in it, as the links in /dev/serial/by-id do.
        names = [part.strip("\"'") for each in names for part in each.split(",")]
    names = list(filter(None, names))
    if not 0 < len(names) <= _MOST_NAMES:
        raise ValueError(f"{kind} takes from 1 to {_MOST_NAMES} names, such as {example}")
    for name in names:
        if not re.fullmatch(form, name, re.ASCII):
            raise ValueError(f"{kind} takes names such as {example}, and not {name!r}")
    if kind == "pci":
        # lspci leaves out the domain 0000.
        names = [f"{'0000:' * (each.count(':') == 1)}{each.lower()}" for each in names]
    return tuple(dict.fromkeys(names))


def _label(setting: str, words: str) -> str:
    if "\n" in words:
        raise ValueError(f"the line after {setting} is indented, which makes it part of {setting}")
    if not 0 < len(made := label(words)) <= devices.MAX_LABEL or not words.isascii():
        raise ValueError(f"{setting} must be from 1 to {devices.MAX_LABEL} ASCII characters")
    return made
