"""What Nova's API tells a host's worker about its exports. See `middleware.volumes`."""

from typing import Any

import oslo_messaging

from nova_nested.common import names
from nova_nested.compute.volumes.host_volumes import HostVolumes


class ExportEndpoint:
    """Served beside Nova's manager, on the host's own queues."""

    target = oslo_messaging.Target(namespace=names.RPC_NAMESPACE, version=names.RPC_VERSION)

    def __init__(self, volumes: HostVolumes) -> None:
        self._volumes = volumes

    def check_exports(self, context: Any) -> None:
        self._volumes.check_exports()
