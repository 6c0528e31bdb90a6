"""What the controller writes on a zone's second aggregate: all that grows with hosts or members.

That aggregate has no hosts, since Nova reads an aggregate as the product of its hosts and its
items. Until a zone's aggregate names a second one, it holds these items itself.
"""

import collections
import dataclasses
from collections.abc import Mapping
from typing import Self

from nova_nested.common.aggregate_metadata import PREFIX, Lineage, Reach

# The ID of its zone, by which an aggregate that was renamed is found.
ZONE = PREFIX + "details_of"
# Each is followed by an ID: of a project, of a parent, or else of a host.
MEMBER, PARENT = PREFIX + "member:", PREFIX + "parent:"
REACH, LINEAGE, EMPTYING = PREFIX + "reach:", PREFIX + "lineage:", PREFIX + "emptying:"
# Each is followed by the number of a part of the text, and the second also by a host's ID.
SETTINGS, HOST_SETTINGS = PREFIX + "settings:", PREFIX + "host:"
PREFIXES = (MEMBER, PARENT, REACH, LINEAGE, EMPTYING, SETTINGS, HOST_SETTINGS)

_LONGEST_VALUE = 255


@dataclasses.dataclass(frozen=True)
class ZoneDetails:
    """A zone's members and hosts, as the scheduler, the middleware and `db recover` read them."""

    members: frozenset[str] = frozenset()
    # By host ID, for every host.
    reaches: Mapping[str, Reach] = dataclasses.field(default_factory=dict)
    # By host ID, for the hosts that have a parent.
    lineages: Mapping[str, Lineage] = dataclasses.field(default_factory=dict)
    # The IDs of the hosts that a drain, an evacuation or healing is emptying.
    emptying: frozenset[str] = frozenset()
    # Copies of the other settings, for `db recover` and for the hosts' names.
    settings: str = ""
    host_settings: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def to_metadata(self) -> dict[str, str]:
        metadata = {MEMBER + each: "accepted" for each in self.members}
        metadata |= {f"{SETTINGS}{n:04}": part for n, part in enumerate(_parts(self.settings))}
        for host_id, reach in self.reaches.items():
            metadata[REACH + host_id] = reach.text
        for host_id, lineage in self.lineages.items():
            metadata[LINEAGE + host_id] = ",".join((lineage.machine, *lineage.parents))
            metadata[PARENT + lineage.parents[0]] = host_id
        for host_id, text in self.host_settings.items():
            for number, part in enumerate(_parts(text)):
                metadata[f"{HOST_SETTINGS}{number:02}:{host_id}"] = part
        return metadata | {EMPTYING + each: "true" for each in self.emptying}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str]) -> Self:
        """Parse an aggregate's metadata, or a part of it, never failing."""

        def under(prefix: str) -> dict[str, str]:
            return {k.removeprefix(prefix): v for k, v in metadata.items() if k.startswith(prefix)}

        host_settings: dict[str, str] = collections.defaultdict(str)
        for key, part in sorted(under(HOST_SETTINGS).items()):
            host_settings[key.partition(":")[2]] += part
        chains = {host_id: value.split(",") for host_id, value in under(LINEAGE).items()}
        return cls(
            members=frozenset(under(MEMBER)),
            reaches={host_id: Reach(text) for host_id, text in under(REACH).items()},
            lineages={host_id: Lineage(c[0], tuple(c[1:])) for host_id, c in chains.items()},
            emptying=frozenset(under(EMPTYING)),
            settings="".join(part for _, part in sorted(under(SETTINGS).items())),
            host_settings=dict(host_settings),
        )


def host_of(key: str, value: str) -> str | None:
    """The ID of the host that an item is about, if it is about one."""
    if key.startswith(PARENT):
        return value
    is_of_host = key.startswith((REACH, LINEAGE, EMPTYING, HOST_SETTINGS))
    return key.rpartition(":")[2] if is_of_host else None


def _parts(text: str) -> list[str]:
    return [text[start : start + _LONGEST_VALUE] for start in range(0, len(text), _LONGEST_VALUE)]
