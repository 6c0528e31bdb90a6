"""How much room a zone has for a request, and why it has none. Nova would not say."""

import collections
import functools
import random
import urllib.parse
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from nova.scheduler import utils
from nova.scheduler.client import report

from nova_nested.common import (
    aggregate_metadata,
    devices,
    feature_advice,
    names,
    standby,
    workloads,
)
from nova_nested.scheduler import details, needs

_OURS = {*names.PREPAID_CLASSES, *names.PREPAID_CLASSES.values()}
DISABLED_TRAIT = "COMPUTE_STATUS_DISABLED"
_SHUT = {names.CLOSED_TRAIT, DISABLED_TRAIT}
_NOT_OPEN = {*_SHUT, names.STANDBY_TRAIT}
# In a zone of more hosts than _LARGE_ZONE, Placement is first asked about a few, one at a time.
_LARGE_ZONE, _SAMPLED = 50, 3
_AT_QUOTA = " The zone has reached its quota {}, and cannot grow until an administrator raises it."
_SEE_HOSTS = "The zone's owner can start or enable one. Each host's conditions say what it needs."


class Request:
    """What a server needs of the resources that delegated hosts have."""

    def __init__(self, spec: Any, server: Any = None) -> None:
        """`server` is the one that the request is for, if that exists already."""
        merged = utils.ResourceRequest.from_request_spec(spec).merged_resources()
        self.resources = {
            name: n for name, n in merged.items() if n and (name in _OURS or devices.is_class(name))
        }
        self._devices = devices.DeviceRequest.of(spec.flavor.extra_specs)
        self._runtime = workloads.Workload.of_image(spec.image).runtime
        self.device_traits = self._devices.traits_for(self._runtime)
        exists = server is not None and server.vm_state != "building"
        # The request of a server that exists still has the size of the batch that it was made in.
        self._count: int = 1 if exists else spec.num_instances
        self._has_choice_of_flavor = not exists or server.instance_type_id != spec.flavor.id
        self._resized = server if exists and self._has_choice_of_flavor else None
        is_leaving = exists and server.host in (spec.ignore_hosts or ())
        self._left_host_id = names.host_id_of(server.host) if is_leaving else None
        self._required, self._forbidden = set(spec.root_required), set(spec.root_forbidden)

    def room(self, member_of: str, **query: object) -> dict[str, int] | None:
        """How many such servers fit on each host that takes one. None if Placement does not say."""
        return self._room(member_of, self._required, self._forbidden, **query)

    def some_room(self, aggregate: Any) -> dict[str, int] | None:
        """As `room`, but it may stop at hosts that have enough for the request.

        Placement's time grows with the hosts that have room. If those are many, a sample has one.
        """
        found: dict[str, int] = {}
        is_large = len(aggregate.hosts) > _LARGE_ZONE
        sample = random.sample(aggregate.hosts, _SAMPLED) if is_large else ()
        for host_id in filter(None, map(names.host_id_of, sample)):
            found |= self.room(aggregate.uuid, in_tree=host_id) or {}
            if sum(found.values()) >= self._count:
                return found
        return self.room(aggregate.uuid)

    def room_beside(self, others: Iterable["Request"], aggregate: str) -> set[str] | None:
        """The hosts that take the server and have room for the others too. None if unknown."""
        total, required = collections.Counter(self.resources), set(self._required)
        for each in others:
            total.update(each.resources)
            required |= each.device_traits
        found = self._room(aggregate, required, self._forbidden, total)
        return None if found is None else {host for host, count in found.items() if count}

    def shortage_on(self, host_id: str, aggregate: str) -> str | None:
        """Why one host of the zone cannot take the request, if it cannot."""
        if not _get(f"/resource_providers/{host_id}", {}):
            return "The named host is not set up. Its conditions say what it needs."
        ask = functools.partial(self._room, aggregate, in_tree=host_id)
        found = ask(self._required, self._forbidden)
        if found is None or (fitting := found.get(host_id, 0)) >= self._count:
            return None
        if fitting:
            return f"The named host has room for {fitting} such server(s), not {self._count}."
        if self._devices and not self._free_devices(aggregate, in_tree=host_id):
            return (
                f"The named host has no free device for the server: it needs {self._devices}. "
                "Delete a server that has one, or name another host."
            )
        if ask(self._required, self._forbidden - _SHUT):
            return "The named host is offline or disabled. Its conditions say what it needs."
        if ask((), ()):
            return (
                "The named host lacks the runtime or a feature that the server needs. Its details "
                "list what it has."
            )
        return "The named host has no room for the server. Make room, or name another host."

    def shortage(
        self, zone: aggregate_metadata.ZoneMetadata, aggregate: str, room: dict[str, int]
    ) -> str | None:
        """Why the zone cannot take the request, if it cannot."""
        if (fitting := sum(room.values())) >= self._count:
            return None
        quota = _AT_QUOTA.format(" and ".join(zone.at_quota)) if zone.at_quota else ""
        return self._lack(zone, aggregate, fitting) + quota

    def _lack(self, zone: aggregate_metadata.ZoneMetadata, aggregate: str, fitting: int) -> str:
        growth = "" if names.STANDBY_TRAIT in self._forbidden else standby.explained(zone.growth)
        if fitting:
            told = f"The zone has room for {fitting} such server(s), not {self._count}. {growth}"
            return told.strip()
        if not (host_ids := details.host_ids(zone)):
            return growth or "The zone has no hosts. Its owner can delegate one."
        if host_ids == {self._left_host_id}:
            return "The zone has no other host to move the server to. Its owner can add a host."
        if self._devices and not self._free_devices(aggregate):
            return self._lack_of_devices(aggregate, growth)
        classes = names.PREPAID_CLASSES.items()
        wanted = tuple(sum(self.resources.get(name, 0) for name in both) for both in classes)
        if zone.largest and not any(aggregate_metadata.holds(e, wanted) for e in zone.largest):
            size = "{} vCPUs, {} MiB and {} GiB".format(*wanted)
            remedy = (
                "Choose a smaller flavor."
                if self._has_choice_of_flavor
                else "Its owner can add a larger host."
            )
            return f"No host of the zone is large enough for {size}, even when empty. {remedy}"
        if growth and not self._room(aggregate, (), self._forbidden & _SHUT):
            return f"The zone is full. {growth}"
        hosts = "other hosts" if self._left_host_id else "hosts"
        query = {"member_of": aggregate, "required": _traits((), self._forbidden & _NOT_OPEN)}
        listed = _get("/resource_providers", query)
        if listed and all(e["uuid"] == self._left_host_id for e in listed["resource_providers"]):
            return f"All of the zone's {hosts} are offline or disabled. {_SEE_HOSTS}"
        if self._room(aggregate, self._required, self._forbidden - _SHUT):
            return f"The zone's only {hosts} with room are offline or disabled. {_SEE_HOSTS}"
        needed = {each: t for each, t in names.LACK_TRAITS.items() if t in self._forbidden}
        if needed and self._room(aggregate, self._required, self._forbidden - {*needed.values()}):
            lacked = [each for each in needed if needs.hosts_lack([each], member_of=aggregate)]
            return feature_advice.refusal(f"The zone's {hosts} that have room lack", lacked)
        if self._room(aggregate, (), self._forbidden & _NOT_OPEN):
            return (
                f"The zone's {hosts} that have room cannot run this image. Its owner can add a "
                "host that can."
            )
        smaller = " or choose a smaller flavor" * self._has_choice_of_flavor
        more = "" if zone.at_quota else ", or its owner can add a host"
        return f"The zone is full. Delete a server{smaller}{more}."

    def _free_devices(self, aggregate: str, **more: object) -> bool:
        """Whether a host has the server's devices free, whatever else it lacks."""
        counts = self._devices.counts
        found = self._room(
            aggregate, self.device_traits, (), counts, resources=_amounts(counts), **more
        )
        return found is None or bool(found)

    def _lack_of_devices(self, aggregate: str, growth: str) -> str:
        query = {"member_of": aggregate, "required": _traits(self.device_traits, ())}
        listed = _get("/resource_providers", query)
        if listed and all(e["uuid"] == self._left_host_id for e in listed["resource_providers"]):
            host = "other host" if self._left_host_id else "host"
            return (
                f"No {host} of the zone offers {self._devices} to "
                f"{workloads.Workload(self._runtime, None)}. The zone's details list its devices, "
                "and its owner can offer more."
            )
        remedy = growth or "Delete or shelve a server that has one, or ask the zone's owner."
        if self._resized and devices.DeviceRequest.of(self._resized.flavor.extra_specs):
            remedy = (
                "A resize keeps the old devices until it is confirmed, so resize to a flavor "
                "without devices first."
            )
        return f"The zone has no free device for the server: it needs {self._devices}. {remedy}"

    def _room(
        self,
        member_of: str,
        required: Collection[str],
        forbidden: Collection[str],
        unit: Mapping[str, int] | None = None,
        /,
        **more: object,
    ) -> dict[str, int] | None:
        """How many of `unit`, by default the server's own resources, fit on each candidate."""
        query = {
            "resources": _amounts(self.resources),
            "root_required": _traits(required, forbidden),
            "member_of": member_of,
        }
        asked = {key: value for key, value in (query | more).items() if value}
        answer = _get("/allocation_candidates", asked) if self.resources else None
        if answer is None:
            return None
        # A summary may be of another provider in a candidate's tree.
        offered = ((uuid, each["resources"]) for uuid, each in answer["provider_summaries"].items())
        return {
            uuid: min(
                (has[name]["capacity"] - has[name]["used"]) // n
                for name, n in (unit or self.resources).items()
                if name in has
            )
            for uuid, has in offered
            if has.keys() & self.resources.keys() and uuid != self._left_host_id
        }


def _amounts(resources: Mapping[str, int]) -> str:
    return ",".join(f"{name}:{n}" for name, n in resources.items())


def _traits(required: Iterable[str], forbidden: Iterable[str]) -> str:
    return ",".join([*sorted(required), *(f"!{each}" for each in sorted(forbidden))])


def _get(path: str, query: dict[str, Any]) -> Any:
    url = f"{path}?{urllib.parse.urlencode(query)}"
    answer = report.report_client_singleton().get(url, version="1.36")
    return answer.json() if answer else None
