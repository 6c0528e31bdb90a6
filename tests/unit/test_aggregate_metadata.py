from hypothesis import given, strategies

from nova_nested.common import aggregate_metadata, lineage, names, workloads
from tests.unit import samples


def test_marks_survive_novas_metadata_at_the_greatest_depth():
    deepest = aggregate_metadata.Lineage(
        aggregate_metadata.machine_id("c"),
        tuple(map(samples.an_id, range(aggregate_metadata.DEEPEST))),
    )
    runs = frozenset({workloads.Workload("vm", "x86_64")})
    zone = aggregate_metadata.ZoneMetadata(
        "z", "edge", "owner", "pack", True, runs, {samples.an_id(9): deepest}
    )

    metadata = zone.to_metadata()

    assert aggregate_metadata.ZoneMetadata.from_metadata(metadata) == zone
    assert max(map(len, [*metadata, *metadata.values()])) <= 255


KEYS = strategies.sampled_from(["nested:runs", "nested:lineage:x", "nested:prepaid", "other"])


@given(strategies.dictionaries(KEYS, strategies.text()))
def test_metadata_that_lost_its_owner_admits_nobody(metadata):
    zone = aggregate_metadata.ZoneMetadata.from_metadata({aggregate_metadata.ZONE: "z", **metadata})

    assert not zone.admits(samples.OWNER)
    assert not zone.admits(None)


def test_a_lineage_ends_at_the_machine_under_the_lowest_parent():
    lower = samples.host(id=samples.an_id(5), parent_id="metal", parent=samples.parent())
    on_lower = samples.parent(stands_on=names.service_name(lower.id))
    upper = samples.host(parent_id="vm", parent=on_lower)

    traced = lineage.trace(upper, {lower.id: lower}.get)

    assert traced == aggregate_metadata.Lineage(
        aggregate_metadata.machine_id("compute-1"), ("vm", "metal")
    )
