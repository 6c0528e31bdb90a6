"""openstack nested zone apply"""

import argparse
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from openstack import exceptions as sdk_errors
from osc_lib import exceptions

from nova_nested.client import declaration, references
from nova_nested.client.commands import base
from nova_nested.client.resources import Zone

# What a field that the file leaves out is set to.
_ZONE = {"description": "", "packing": "spread"}
_SHARE = dict.fromkeys(("max_servers", "max_vcpus", "max_memory_mb"))
_POOL: dict[str, Any] = {
    **dict.fromkeys(("min_size", "max_size", "availability_zone", "key_name", "root_volume_gb")),
    **{"size": 1, "heal": False, "security_groups": [], "attachment": "auto"},
}


@dataclasses.dataclass(frozen=True)
class _Change:
    line: int
    summary: str
    make: Callable[[], object]


class ApplyZones(base.NestedCommand):
    """Make zones, their members and their pools match a YAML file

    Zones that the file does not name are left alone, and so are the members or the pools of a
    zone for which it does not have that key.
    """

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("file", type=Path, metavar="<file>", help="The YAML file")
        parser.add_argument("--dry-run", action="store_true", help="Only show what would change")

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        try:
            with parsed_args.file.open("rb") as file:
                entries = declaration.read(file.read(declaration.MOST_BYTES + 1))
            own = {z.name: z for z in self.client.zones() if z.project_id == self.project_id(None)}
            # Every name is looked up before anything is changed.
            changes = [
                c for each in entries for c in self._for_zone(each, own.get(each.fields["name"]))
            ]
            for change in changes:
                print(change.summary, file=self.app.stdout)
                if not parsed_args.dry_run:
                    with _blaming(change.line):
                        change.make()
        except declaration.Mistake as error:
            raise exceptions.CommandError(f"{parsed_args.file}, {error}") from None
        except OSError as error:
            raise exceptions.CommandError(
                f"Cannot read {parsed_args.file}: {error.strerror}."
            ) from None
        if not changes:
            print("Nothing to change.", file=self.app.stdout)

    def _for_zone(self, entry: declaration.Entry, zone: Zone | None) -> Iterator[_Change]:
        name = entry.fields["name"]
        wanted = {field: entry.fields.get(field, usual) for field, usual in _ZONE.items()}
        if zone is None:
            create = functools.partial(self.client.create_zone, name=name, **wanted)
            yield _Change(entry.line, f"+ zone {name}", create)
        elif differing := _differing(zone, wanted):
            update = functools.partial(self.client.update_zone, zone, **differing)
            yield _Change(entry.line, f"~ zone {name}: {_shown(zone, differing)}", update)
        if "members" in entry.fields:
            yield from self._for_members(entry, zone)
        if "pools" in entry.fields:
            yield from self._for_pools(entry, zone)

    def _for_members(self, entry: declaration.Entry, zone: Zone | None) -> Iterator[_Change]:
        client, name = self.client, entry.fields["name"]
        present = {
            m.project_id: m for m in (client.members(zone) if zone else ()) if m.status != "none"
        }

        def in_zone(
            method: Callable[..., object], project: str, **share: Any
        ) -> Callable[[], object]:
            return lambda: method(zone or client.find_zone(name), project, **share)

        for member in entry.fields["members"]:
            with _blaming(member.line):
                project = self.project_id(member.fields["project"])
            wanted = {field: member.fields.get(field) for field in _SHARE}
            label, found = f"member {project} of {name}", present.pop(project, None)
            if found is None:
                yield _Change(
                    member.line, f"+ {label}", in_zone(client.invite_member, project, **wanted)
                )
            elif differing := _differing(found, wanted):
                update = in_zone(client.update_member, project, **differing)
                yield _Change(member.line, f"~ {label}: {_shown(found, differing)}", update)
        for project in present:
            yield _Change(
                entry.line, f"- member {project} of {name}", in_zone(client.remove_member, project)
            )

    def _for_pools(self, entry: declaration.Entry, zone: Zone | None) -> Iterator[_Change]:
        client, name = self.client, entry.fields["name"]
        listed = client.pools(zone_id=zone.id) if zone else ()
        present = {each.name: each for each in listed if each.status != "DELETING"}

        def create(fields: Mapping[str, Any]) -> object:
            return client.create_pool(zone_id=client.find_zone(name).id, **fields)

        for pool in entry.fields["pools"]:
            with _blaming(pool.line):
                wanted = references.resolve(
                    self.app.client_manager.sdk_connection, _POOL | pool.fields
                )
            wanted["wanted_attachment"] = wanted.pop("attachment")
            label, found = f"pool {wanted['name']} in {name}", present.pop(wanted["name"], None)
            if found and wanted["max_size"]:
                # The controller owns the size of a pool that follows its free capacity.
                del wanted["size"]
            if found is None:
                # An API from before 1.2 would refuse even a null.
                if not wanted["root_volume_gb"]:
                    del wanted["root_volume_gb"]
                yield _Change(pool.line, f"+ {label}", functools.partial(create, wanted))
            elif differing := _differing(found, wanted):
                update = functools.partial(client.update_pool, found, **differing)
                yield _Change(pool.line, f"~ {label}: {_shown(found, differing)}", update)
        for gone in present.values():
            delete = functools.partial(client.delete_pool, gone)
            yield _Change(entry.line, f"- pool {gone.name} in {name}", delete)


def _differing(present: Any, wanted: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in wanted.items() if getattr(present, name) != value}


def _shown(present: Any, differing: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{name} {getattr(present, name)!r} -> {new!r}" for name, new in differing.items()
    )


@contextlib.contextmanager
def _blaming(line: int) -> Iterator[None]:
    try:
        yield
    except (sdk_errors.SDKException, exceptions.CommandError) as error:
        raise declaration.Mistake(line, str(getattr(error, "details", None) or error)) from None
