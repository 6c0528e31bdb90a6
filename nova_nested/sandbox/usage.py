"""What is passed on of a host's word on what its servers use."""

from collections.abc import Iterable

from nova_nested.common.worker_rpc import Reading
from nova_nested.protocol import messages
from nova_nested.sandbox.host_report import HostReport


def readings(placed: Iterable[str], answer: object, report: HostReport) -> dict[str, Reading]:
    """The readings of the servers that Nova places on the host, which can itself name any."""
    measured = answer if isinstance(answer, messages.Measured) else messages.Measured({})
    return {
        each: Reading(
            measured.servers.get(each),
            report.exit_of(each),
            measured.root_volumes.get(each),
            report.health_of(each),
        )
        for each in placed
    }
