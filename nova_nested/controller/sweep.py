"""Clearing up after ports that left their server while no worker was looking."""

import datetime

from oslo_log import log

from nova_nested import names
from nova_nested.cloud import neutron, rest, servers
from nova_nested.db import engine, hosts, plugs, records
from nova_nested.wiring import base, snapshot

LOG = log.getLogger(__name__)

# Longer than the calls of a live worker can take.
_LONGEST_TRANSIT = datetime.timedelta(seconds=200)


class PortSweeper:
    def __init__(self, database: engine.Database, cloud: rest.Cloud) -> None:
        self._database = database
        self._cloud = cloud
        self._wirings = base.Wirings(cloud, database)

    def refresh(self) -> None:
        with self._database.transaction() as connection:
            journal = plugs.find(connection)
            known = {host.id for host in hosts.find(connection)} if journal else set()
        ports = neutron.existing_ports(self._cloud, (each.port_id for each in journal))
        for plug in journal:
            port = ports.get(plug.port_id)
            if port and snapshot.is_held(plug, port) and plug.in_transit_since:
                if records.now() - plug.in_transit_since > _LONGEST_TRANSIT:
                    self._end_transit(plug)
            elif not snapshot.is_held(plug, port) or plug.host_id not in known:
                with self._database.transaction() as connection:
                    is_unchanged = plugs.get(connection, plug.port_id) == plug
                if is_unchanged:
                    LOG.info("Port %s has left server %s", plug.port_id, plug.server_id)
                    self._wirings.unplug(plug)

    def _end_transit(self, plug: records.Plug) -> None:
        """Without its device ID the port was invisible to Nova, which may have missed it."""
        server = servers.get(self._cloud, plug.server_id)
        if server:
            neutron.change_port(self._cloud, plug.port_id, {"device_id": plug.server_id})
        if server and server.host == names.service_name(plug.host_id):
            with self._database.transaction() as connection:
                plugs.update(connection, plug, in_transit_since=None)
            return
        if server is None and plug.preserve:
            neutron.change_port(self._cloud, plug.port_id, {"device_owner": ""})
        elif server is None:
            neutron.delete(self._cloud, neutron.Port, plug.port_id)
        self._wirings.unplug(plug)
