"""What `devices` says: the devices that the host offers, and those that it could."""

import contextlib
import itertools
from collections.abc import Iterator

from nova_nested.agent import device_config
from nova_nested.agent.cli import local
from nova_nested.agent.config import Config
from nova_nested.agent.device_config import DeviceConfig
from nova_nested.agent.devices.base import Candidate, Kind
from nova_nested.agent.devices.offers import Offers, State
from nova_nested.agent.errors import AgentError
from nova_nested.agent.servers import devices as server_devices
from nova_nested.agent.state import registry
from nova_nested.protocol.devices import MAX_LABEL

_TITLES = ("ID", "TYPE", "MODEL", "RUNTIME", "STATE", "SERVER", "NAMES")


def listing(config: Config) -> str:
    offers = Offers(config)
    states = offers.survey()
    blocks = ["\n".join(_offered(config, offers, states)), *_candidates(offers, states)]
    return "\n\n".join(blocks)


def _offered(config: Config, offers: Offers, states: dict[str, State]) -> Iterator[str]:
    holders, rows = _holders(config), [_TITLES]
    for each in offers.devices.values():
        holder = holders.get(each.id)
        state = "unusable" if states[each.id].problem else "used" if holder else "free"
        facts = (each.id, each.type, each.model or "-", offers.kinds[each.kind].runtime)
        rows.append((*facts, state, holder or "-", " ".join(each.names)))
    yield local.table(rows) if offers.devices else "This host offers no device."
    yield from (f"{name}: {state.problem}" for name, state in states.items() if state.problem)
    for name in sorted(holders.keys() - offers.devices.keys()):
        yield f"{name}: It is no longer offered, so the server {holders[name]} cannot start again."


def _holders(config: Config) -> dict[str, str]:
    records = (
        record
        for folder in ("aside", "servers")
        for record in registry.stored_records(config, folder).values()
        if record
    )
    started = server_devices.in_use(config).items()
    return {
        **{device: each.spec.id for each in records for device in each.spec.devices},
        **{device: server_id for server_id, devices in started for device in devices},
    }


def _candidates(offers: Offers, states: dict[str, State]) -> Iterator[str]:
    """A section of agent.conf for each device that is not offered by any of its names."""
    names = {name for each in offers.devices.values() for name in each.names}
    parts = {part for each in states.values() for part in each.parts}
    ids, sections, refused = set(offers.devices), [], []
    for kind in offers.kinds.values():
        for each in kind.discover():
            if not names.isdisjoint(each.names):
                continue
            if each.problem:
                what = " ".join((*each.names, *[f"({each.model})"] * bool(each.model)))
                refused.append(f"{what}: {each.problem}" if what else each.problem)
            elif parts.isdisjoint(_parts(kind, each)):
                sections.append(_section(kind, each, ids))
    if sections:
        yield "To offer a device, add its section to agent.conf, and restart the agent:"
        yield from sections
    if refused:
        yield "\n".join(["These cannot be offered as they are:", *refused])
    if not sections and not refused:
        yield "No other device was found. A GPU needs its driver, and its vendor's CDI file."


def _parts(kind: Kind, candidate: Candidate) -> frozenset[str]:
    with contextlib.suppress(AgentError, OSError):
        return kind.parts(DeviceConfig("", kind.name, candidate.names, candidate.type))
    return frozenset()


def _section(kind: Kind, candidate: Candidate, ids: set[str]) -> str:
    """The section has an ID that is not in `ids`, which gains it."""
    label, model = _label(candidate.type, MAX_LABEL - 4), _label(candidate.model, MAX_LABEL)
    numbered = (f"{label}{number}" for number in itertools.count())
    ids.add(device_id := next(each for each in numbered if each not in ids))
    users = "VMs" if kind.runtime == "vm" else "containers"
    lines = [
        f"[{device_config.SECTION_PREFIX}{device_id}]",
        f"# For {users}.",
        f"{kind.name} = {' '.join(candidate.names)}",
        f"type = {label}",
        *[f"model = {model}"] * bool(model),
    ]
    return "\n".join(lines)


def _label(words: str, longest: int) -> str:
    return device_config.label(words)[:longest].rstrip("-")
