"""Making zones, their members and their pools match a declaration."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from openstack import exceptions

from nova_nested.client import declaration, references
from nova_nested.client.resources import Zone

# What a field that the file leaves out is set to.
_ZONE = {"description": "", "packing": "spread", "heal": False}
_SHARE = dict.fromkeys(("max_servers", "max_vcpus", "max_memory_mb"))
_POOL: dict[str, Any] = {
    **dict.fromkeys(("min_size", "max_size", "availability_zone", "key_name", "root_volume_gb")),
    **{"size": 1, "heal": False, "security_groups": [], "attachment": "auto"},
}
_ON_DEMAND = {"headroom": None, "idle_minutes": None, "consolidate": "live"}


@dataclasses.dataclass(frozen=True)
class Change:
    """One difference between a declaration and the cloud."""

    line: int
    summary: str
    _call: Callable[[], object]

    def make(self) -> None:
        with _blaming(self.line):
            self._call()


def plan(cloud: Any, content: bytes) -> list[Change]:
    """Plan the changes, looking every name up first. Raises `declaration.Mistake`."""
    entries, planner = declaration.read(content), _Planner(cloud)
    listed = cloud.nested_compute.zones()
    own = {each.name: each for each in listed if each.project_id == cloud.current_project_id}
    return [c for each in entries for c in planner.for_zone(each, own.get(each.fields["name"]))]


class _Planner:
    def __init__(self, cloud: Any) -> None:
        self._cloud, self._client = cloud, cloud.nested_compute

    def for_zone(self, entry: declaration.Entry, zone: Zone | None) -> Iterator[Change]:
        name = entry.fields["name"]
        wanted = {field: entry.fields.get(field, usual) for field, usual in _ZONE.items()}
        # An API from before 1.7 would refuse even a false.
        if not wanted["heal"] and not (zone and zone.heal):
            del wanted["heal"]
        if zone is None:
            create = functools.partial(self._client.create_zone, name=name, **wanted)
            yield Change(entry.line, f"+ zone {name}", create)
        elif changed := differing(zone, wanted):
            update = functools.partial(self._client.update_zone, zone, **changed)
            yield Change(entry.line, f"~ zone {name}: {_shown(zone, changed)}", update)
        if "members" in entry.fields:
            yield from self._for_members(entry, zone)
        if "pools" in entry.fields:
            yield from self._for_pools(entry, zone)

    def _for_members(self, entry: declaration.Entry, zone: Zone | None) -> Iterator[Change]:
        client, name = self._client, entry.fields["name"]
        present = {
            m.project_id: m for m in (client.members(zone) if zone else ()) if m.status != "none"
        }

        def in_zone(
            method: Callable[..., object], project: str, **share: Any
        ) -> Callable[[], object]:
            return lambda: method(zone or client.find_zone(name), project, **share)

        for member in entry.fields["members"]:
            with _blaming(member.line):
                project = references.project_id(self._cloud, member.fields["project"])
            wanted = {field: member.fields.get(field) for field in _SHARE}
            label, found = f"member {project} of {name}", present.pop(project, None)
            if found is None:
                yield Change(
                    member.line, f"+ {label}", in_zone(client.invite_member, project, **wanted)
                )
            elif changed := differing(found, wanted):
                update = in_zone(client.update_member, project, **changed)
                yield Change(member.line, f"~ {label}: {_shown(found, changed)}", update)
        for project in present:
            yield Change(
                entry.line, f"- member {project} of {name}", in_zone(client.remove_member, project)
            )

    def _for_pools(self, entry: declaration.Entry, zone: Zone | None) -> Iterator[Change]:
        client, name = self._client, entry.fields["name"]
        listed = client.pools(zone_id=zone.id) if zone else ()
        present = {each.name: each for each in listed if each.status != "DELETING"}

        def create(fields: Mapping[str, Any]) -> object:
            return client.create_pool(zone_id=client.find_zone(name).id, **fields)

        for pool in entry.fields["pools"]:
            with _blaming(pool.line):
                wanted = references.resolve(self._cloud, _POOL | pool.fields)
            wanted["wanted_attachment"] = wanted.pop("attachment")
            label, found = f"pool {wanted['name']} in {name}", present.pop(wanted["name"], None)
            # An API from before 1.7 neither shows these nor takes them.
            if found and found.consolidate:
                wanted = _ON_DEMAND | wanted
            if wanted["max_size"] and (found or "size" not in pool.fields):
                # The controller owns the size of a pool that follows its free capacity.
                del wanted["size"]
            if found is None:
                # An API from before 1.2 would refuse even a null.
                if not wanted["root_volume_gb"]:
                    del wanted["root_volume_gb"]
                yield Change(pool.line, f"+ {label}", functools.partial(create, wanted))
            elif changed := differing(found, wanted):
                update = functools.partial(client.update_pool, found, **changed)
                yield Change(pool.line, f"~ {label}: {_shown(found, changed)}", update)
        for gone in present.values():
            delete = functools.partial(client.delete_pool, gone)
            yield Change(entry.line, f"- pool {gone.name} in {name}", delete)


def differing(present: Any, wanted: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in wanted.items() if getattr(present, name) != value}


def _shown(present: Any, changed: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{name} {getattr(present, name)!r} -> {new!r}" for name, new in changed.items()
    )


@contextlib.contextmanager
def _blaming(line: int) -> Iterator[None]:
    try:
        yield
    except exceptions.SDKException as error:
        raise declaration.Mistake(line, str(getattr(error, "details", None) or error)) from None
