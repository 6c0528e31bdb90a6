"""The real controller and database, against a fake cloud that already matches the records."""

import types

import msgspec

from nova_nested.common import names, zone_details
from nova_nested.controller import loop, marking, observe
from nova_nested.db import hosts, leases, records, zones
from tests.unit import samples


class ConvergedCloud:
    project_id = "service"

    def __init__(self, database):
        self.calls, self._database = [], database
        service = types.SimpleNamespace(get=self._get)
        self.nova = self.placement = self.neutron = self.glance = self.keystone = service

    def _get(self, path, kind, **query):
        self.calls.append(path)
        wanted = observe.wanted(self._database)
        is_negative = query.get("required", names.HOST_TRAIT) != names.HOST_TRAIT
        up = {"status": "enabled", "state": "up", "id": "s"}
        answers = {
            "traits": list(names.TRAITS),
            "projects": [{"id": samples.OWNER}],
            "resource_providers": [{"uuid": each} for each in wanted.hosts if not is_negative],
            "services": [{"host": names.service_name(each), **up} for each in wanted.hosts],
            "aggregates": [
                {
                    "id": number,
                    "uuid": zone.id,
                    "name": names.aggregate_name(zone.id),
                    "hosts": [names.service_name(each.id) for each in wanted.hosts_of(zone)],
                    "metadata": marking.metadata_of(zone, wanted).to_metadata()
                    | {"nested:details": f"{zone.id}-second"},
                }
                for number, zone in enumerate(wanted.zones.values())
            ],
        }
        answers["aggregates"] += [
            {
                "id": number,
                "uuid": f"{zone.id}-second",
                "name": names.details_name(zone.id),
                "metadata": marking.details_of(zone, wanted).to_metadata()
                | {zone_details.ZONE: zone.id},
            }
            for number, zone in enumerate(wanted.zones.values(), len(wanted.zones))
        ]
        key = path.rpartition("/")[2].removeprefix("os-").removeprefix("nested-")
        for each in answers["aggregates"]:
            if path == names.AGGREGATE_PATH.format(id=each["uuid"]):
                return msgspec.convert({"aggregate": each}, kind)
        return msgspec.convert({key: answers.get(key, [])}, kind)


def test_a_pass_with_nothing_to_do_makes_no_more_calls_for_more_hosts(conf, database):
    calls = []
    for numbers in (range(10), range(10, 300)):
        with database.transaction() as connection:
            leases.keep_alive(connection, "worker", 3600)
            for number in numbers:
                own = {"id": samples.an_id(number), "name": f"n{number}"}
                if not number % 10:
                    zones.add(connection, samples.zone(**own, availability_zone=own["name"]))
                zone_id = samples.an_id(number - number % 10)
                hosts.add(connection, samples.served_host(**own, zone_id=zone_id))
        cloud = ConvergedCloud(database)

        loop.Controller(conf, database, cloud, lambda *_: None, lambda *_: {}).converge()

        with database.transaction() as connection:
            assert hosts.count(connection, status=records.Status.READY) == numbers.stop
        calls.append(cloud.calls)
    assert calls[0] == calls[1]


def test_a_pass_that_is_woken_reads_only_the_zone_that_has_changed(conf, database):
    with database.transaction() as connection:
        leases.keep_alive(connection, "worker", 3600)
        for number in range(5):
            own = {"id": samples.an_id(number), "name": f"n{number}"}
            zones.add(connection, samples.zone(**own, availability_zone=own["name"]))
            hosts.add(connection, samples.served_host(**own, zone_id=own["id"]))
    cloud = ConvergedCloud(database)
    controller = loop.Controller(conf, database, cloud, lambda *_: None, lambda *_: {})

    def calls_of_a_pass():
        cloud.calls.clear()
        controller.converge(follows_changes=True)
        return cloud.calls

    for _ in range(3):
        calls_of_a_pass()
    assert calls_of_a_pass() == ["/resource_providers"]

    with database.transaction() as connection:
        hosts.update(connection, samples.an_id(3), name="renamed")

    to_nova = [each for each in calls_of_a_pass() if each.startswith("/os-")]
    first = names.AGGREGATE_PATH.format(id=samples.an_id(3))
    assert to_nova == [first, f"{first}-second", names.SERVICES_PATH]
