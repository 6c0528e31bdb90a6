"""Clearing up after ports that left their server while no worker was looking."""

import contextlib
import datetime
from collections.abc import Iterable, Mapping

from oslo_config import cfg
from oslo_log import log

from nova_nested.cloud import changes, neutron, rest, servers
from nova_nested.common import names
from nova_nested.db import engine, hosts, port_bindings, records
from nova_nested.wiring import base, snapshot

LOG = log.getLogger(__name__)

# Longer than the calls of a live worker can take.
_LONGEST_TRANSIT = datetime.timedelta(seconds=200)


class PortSweeper:
    """Releases the bindings of ports that their servers no longer have."""

    def __init__(self, database: engine.Database, cloud: rest.Cloud, conf: cfg.ConfigOpts) -> None:
        self._database = database
        self._cloud = cloud
        self._wirings = base.Wirings(cloud, database, conf)
        self._feed = changes.Feed(cloud, neutron.Port)
        self._all_in_turn, self._unserved_in_turn = changes.Rotation(), changes.Rotation()

    def refresh(self) -> None:
        began = records.now()
        with self._database.transaction() as connection:
            index = port_bindings.index(connection)
            known = hosts.connections(connection) if index else {}
        suspects: Iterable[str] = index
        with contextlib.suppress(changes.Unsupported):
            suspects = self._suspects(index, known) if len(index) > changes.FEW else suspects
        with self._database.transaction() as connection:
            journal = port_bindings.among(connection, suspects)
        ports = neutron.existing_ports(self._cloud, (each.port_id for each in journal))
        for binding in journal:
            port = ports.get(binding.port_id)
            if port and snapshot.is_held(binding, port) and binding.in_transit_since:
                if records.now() - binding.in_transit_since > _LONGEST_TRANSIT:
                    self._end_transit(binding)
            elif not snapshot.is_held(binding, port) or binding.host_id not in known:
                with self._database.transaction() as connection:
                    is_unchanged = port_bindings.get(connection, binding.port_id) == binding
                if is_unchanged:
                    LOG.info("Port %s has left server %s", binding.port_id, binding.server_id)
                    self._wirings.unplug(binding)
        self._feed.advance(began)

    def _suspects(
        self, index: Mapping[str, port_bindings.Entry], connected: Mapping[str, bool]
    ) -> Iterable[str]:
        """The ports to check. Nova deletes those of a down host itself, so they take turns."""
        unserved = [key for key, each in index.items() if not connected.get(each.host_id)]
        return {
            *(each.id for each in self._feed.read() if each.id in index),
            *(
                k
                for k, each in index.items()
                if each.is_in_transit or each.host_id not in connected
            ),
            *self._all_in_turn.take(index),
            *self._unserved_in_turn.take(unserved),
        }

    def _end_transit(self, binding: records.PortBinding) -> None:
        """End a port's transit. Nova may have missed the port while it had no device ID."""
        server = servers.get(self._cloud, binding.server_id)
        if server:
            neutron.change_port(self._cloud, binding.port_id, {"device_id": binding.server_id})
        if server and server.host == names.service_name(binding.host_id):
            self._database.run(port_bindings.update, binding, in_transit_since=None)
            return
        if server is None and binding.preserve:
            neutron.change_port(self._cloud, binding.port_id, {"device_owner": ""})
        elif server is None:
            neutron.delete(self._cloud, neutron.Port, binding.port_id)
        self._wirings.unplug(binding)
