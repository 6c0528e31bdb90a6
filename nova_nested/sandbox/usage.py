"""What is passed on of a host's word on what its servers use."""

from collections.abc import Iterable

from nova_nested.common.worker_rpc import Reading
from nova_nested.protocol import messages
from nova_nested.sandbox.host_report import HostReport


def readings(placed: Iterable[str], answer: object, report: HostReport) -> dict[str, Reading]:
    """Only for servers that Nova places on the host, since it can name any."""
    measured = answer.servers if isinstance(answer, messages.Measured) else {}
    return {each: Reading(measured.get(each), report.exit_of(each)) for each in placed}
