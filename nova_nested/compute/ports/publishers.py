"""Having a host close its members' published ports, while its owner does not allow them."""

from oslo_log import log

from nova_nested.compute.exceptions import HostFailed
from nova_nested.compute.host.context import HostContext
from nova_nested.protocol.published_ports import LimitPublishers

LOG = log.getLogger(__name__)


def limit(host: HostContext) -> None:
    """Tell the host only if its last report differs from what its owner has set."""
    owner, report = host.record.project_id, host.link.report
    is_limited = not host.record.members_may_publish and report.has_publisher_besides(owner)
    if not report.is_sole_publisher(wanted := owner if is_limited else None):
        try:
            host.link.tell(LimitPublishers(wanted))
        except HostFailed as error:
            LOG.warning("Cannot tell %s who may publish ports: %s", host.name, error)
