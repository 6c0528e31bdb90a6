"""The last fence: whether anything of a server may leave for a host.

Nova skips its filters for forced hosts, and an operator may forget to enable ours.
"""

import dataclasses
from collections.abc import Collection

from nova_nested import workloads
from nova_nested.db import records


@dataclasses.dataclass(frozen=True)
class Applicant:
    server_id: str
    project_id: str
    # From the request spec. Nova overwrites the instance's own with the chosen host's.
    requested_zone: str | None
    workload: workloads.Workload


def refusal(
    applicant: Applicant, zone: records.Zone, host: records.Host, parents: Collection[str]
) -> str | None:
    """Why the server may not come. `parents` are the servers that the host stands on."""
    if applicant.requested_zone != zone.availability_zone or (
        applicant.project_id != zone.project_id
    ):
        return (
            "The chosen host is delegated, and takes only servers that name its "
            "availability zone and belong to a project that may use it."
        )
    if host.phase is not records.Phase.DELEGATED:
        return "The chosen host is being reclaimed."
    if applicant.server_id in parents:
        return "A server cannot run on a host that stands on that same server."
    runs = host.facts.runs if host.facts else frozenset()
    return workloads.mismatch(applicant.workload, runs, "the host")
