from hypothesis import given, strategies

from nova_nested.common import aggregate_metadata, lineage, names, workloads, zone_details
from tests.unit import samples


def test_a_zone_survives_novas_metadata():
    runs = frozenset({workloads.Workload("vm", "x86_64")})
    zone = aggregate_metadata.ZoneMetadata("z", "edge", "owner", "pack", True, runs, details="u")

    assert aggregate_metadata.ZoneMetadata.from_metadata(zone.to_metadata(), "own") == zone


def test_details_survive_novas_metadata_at_the_greatest_depth():
    deepest = aggregate_metadata.Lineage(
        aggregate_metadata.machine_id("c"),
        tuple(map(samples.an_id, range(aggregate_metadata.DEEPEST))),
    )
    host_id, long = samples.an_id(9), "".join(map(str, range(1500)))
    details = zone_details.ZoneDetails(
        members=frozenset({"member"}),
        reaches={host_id: aggregate_metadata.Reach.of([])},
        lineages={host_id: deepest},
        emptying=frozenset({host_id}),
        settings=long,
        host_settings={host_id: long, samples.an_id(8): "{}"},
    )

    metadata = details.to_metadata()

    assert zone_details.ZoneDetails.from_metadata(dict(reversed(metadata.items()))) == details
    assert max(map(len, [*metadata, *metadata.values()])) <= 255


KEYS = strategies.sampled_from(["nested:runs", "nested:largest", *zone_details.PREFIXES, "other"])


@given(strategies.dictionaries(KEYS, strategies.text()))
def test_metadata_that_was_edited_by_hand_is_read(metadata):
    zone = aggregate_metadata.ZoneMetadata.from_metadata({"nested:zone": "z", **metadata}, "own")

    assert (zone.owner, zone.public, zone.details) == ("", False, "own")
    assert zone_details.ZoneDetails.from_metadata(metadata).members <= {""}


def test_a_lineage_ends_at_the_machine_under_the_lowest_parent():
    lower = samples.host(id=samples.an_id(5), parent_id="metal", parent=samples.parent())
    on_lower = samples.parent(stands_on=names.service_name(lower.id))
    upper = samples.host(parent_id="vm", parent=on_lower)

    traced = lineage.trace(upper, {lower.id: lower}.get)

    assert traced == aggregate_metadata.Lineage(
        aggregate_metadata.machine_id("compute-1"), ("vm", "metal")
    )
