"""Keeping the records of hosts' networking, and their trunks, up to date with Neutron."""

import dataclasses
from collections.abc import Mapping, Sequence

from oslo_config import cfg
from oslo_log import log

from nova_nested.cloud import neutron, rest
from nova_nested.common import names
from nova_nested.controller import attachments
from nova_nested.db import engine, hosts, port_bindings, records, tunnels, zones
from nova_nested.wiring.survey import Survey

LOG = log.getLogger(__name__)

# On every trunk of ours.
_MARK = "Carries the servers of a host that is delegated through nova-nested."


class UplinkWatcher:
    """Reads each parent's ports, and chooses its host's attachment."""

    def __init__(self, database: engine.Database, cloud: rest.Cloud, conf: cfg.ConfigOpts) -> None:
        self._database = database
        self._cloud = cloud
        self._options = conf.network
        self._may_tunnel: bool = conf.tunnel.enabled
        self._untrunkable: set[str] = set()
        self._inputs: object = None

    def refresh(self, is_due: bool) -> None:
        """Unless it is due, Neutron is asked only after a change in our own records."""
        with self._database.transaction() as connection:
            by_id = {zone.id: zone for zone in zones.find(connection)}
            served = [host for host in hosts.find(connection) if host.may_be_served]
            paired = [each.paired for each in port_bindings.find(connection) if each.paired]
            has_tunnels = self._may_tunnel and tunnels.has_run_lately(connection)
        inputs = (
            [(h.id, h.parent_id, h.parent, h.wanted_attachment) for h in served],
            [h.facts and h.facts.capabilities for h in served] if has_tunnels else None,
            [zone.networks for zone in by_id.values() if zone.networks],
            paired,
        )
        if inputs == self._inputs and not is_due:
            return
        survey = dataclasses.replace(self._survey(served), has_tunnels=has_tunnels)
        if survey.trunks is not None:
            survey = dataclasses.replace(survey, trunks=self._match_trunks(served, by_id, survey))
        for host in served:
            networking = attachments.networking(host, by_id[host.zone_id], survey)
            if networking != host.networking:
                with self._database.transaction() as connection:
                    hosts.update(connection, host.id, networking=networking)
        self._inputs = inputs

    def _survey(self, served: Sequence[records.Host]) -> Survey:
        cloud = self._cloud
        parents = (host.parent_id for host in served if host.parent_id)
        ports = neutron.among(cloud, neutron.Port, parents, by="device_id")
        with self._database.transaction() as connection:
            journal = port_bindings.find(connection) if ports else []
        # A parent that is a child loses its port's device ID for a moment as it starts.
        moving = {p.port_id: p.server_id for p in journal if p.in_transit_since}
        ports |= neutron.among(cloud, neutron.Port, moving)
        by_parent: dict[str, list[neutron.Port]] = {}
        for port in sorted(ports.values(), key=lambda each: (each.created_at, each.id)):
            by_parent.setdefault(moving.get(port.id, port.device_id), []).append(port)
        networks = neutron.among(cloud, neutron.Network, (p.network_id for p in ports.values()))
        if served:
            networks |= neutron.search(cloud, neutron.Network, {"provider:network_type": "flat"})
        return Survey(
            ports=by_parent,
            networks=networks,
            trunks=self._our_trunks(),
            untrunkable=self._untrunkable,
            carriers={p.port_id: [ports[c] for c in p.carriers if c in ports] for p in journal},
            open_physical_networks=self._options.open_physical_networks,
            max_pairs=self._options.max_address_pairs,
        )

    def _our_trunks(self) -> dict[str, neutron.Trunk] | None:
        query = {"project_id": self._cloud.project_id, "description": _MARK}
        try:
            return {t.name: t for t in neutron.search(self._cloud, neutron.Trunk, query).values()}
        except rest.NotFound:
            return None

    def _match_trunks(
        self, served: Sequence[records.Host], by_id: Mapping[str, records.Zone], survey: Survey
    ) -> dict[str, neutron.Trunk]:
        wanted = {
            names.trunk_name(host.id): [port.id for port in survey.ports.get(host.parent_id, ())]
            for host in served
            if host.parent_id
            and attachments.choose(host, by_id[host.zone_id], survey)[0] == names.TRUNK
        }
        kept = {}
        for name, trunk in (survey.trunks or {}).items():
            # One that carries servers stays, though its host's record or port may be missing here.
            if trunk.port_id in wanted.get(name, ()) or trunk.sub_ports:
                kept[name] = trunk
                continue
            try:
                neutron.delete(self._cloud, neutron.Trunk, trunk.id)
            except rest.Conflict as error:
                LOG.warning("Cannot delete trunk %s: %s", trunk.id, rest.explanation(error))
        for name, port_ids in wanted.items():
            for port_id in port_ids:
                if name not in kept and (made := self._make_trunk(name, port_id)):
                    kept[name] = made
        return kept

    def _make_trunk(self, name: str, port_id: str) -> neutron.Trunk | None:
        if port_id in self._untrunkable:
            return None
        body = {"trunk": {"name": name, "port_id": port_id, "description": _MARK}}
        try:
            made = self._cloud.neutron.send("POST", "/v2.0/trunks", body)
        except (rest.Conflict, rest.BadRequest, rest.NotFound) as error:
            LOG.info("Port %s cannot be a trunk: %s", port_id, rest.explanation(error))
            self._untrunkable.add(port_id)
            return None
        return neutron.Trunk(made["trunk"]["id"], name, port_id)
