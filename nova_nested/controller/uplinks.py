"""Keeping the records of hosts' networking, and their trunks, up to date with Neutron."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence

from oslo_config import cfg
from oslo_log import log

from nova_nested.cloud import changes, neutron, rest
from nova_nested.common import names
from nova_nested.controller import attachments, state
from nova_nested.db import engine, hosts, port_bindings, records, tunnels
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
        # By host ID: what its networking was last worked out from.
        self._inputs: dict[str, object] = {}
        self._feed, self._rotation = changes.Feed(cloud, neutron.Port), changes.Rotation()

    def refresh(self, wanted: state.Wanted, is_due: bool) -> bool:
        """Read the uplinks: all if due, else of changed hosts. Return whether one was written."""
        began, by_id = records.now(), wanted.zones
        served = [host for host in wanted.hosts.values() if host.may_be_served and not host.dormant]
        with self._database.transaction() as connection:
            paired = port_bindings.paired(connection)
            has_tunnels = self._may_tunnel and tunnels.has_run_lately(connection)
        inputs: dict[str, object] = {
            h.id: (
                *(h.parent_id, h.parent, h.wanted_attachment, by_id[h.zone_id].networks),
                *(has_tunnels, h.facts and h.facts.capabilities),
                h.networking and h.networking.attachment == names.ADDRESS_PAIR and paired,
            )
            for h in served
        }
        due = self._due(served) if is_due else set()
        some = [h for h in served if h.id in due or inputs[h.id] != self._inputs.get(h.id)]
        has_written, has_lost_hosts = False, not self._inputs.keys() <= inputs.keys()
        if some or has_lost_hosts or (is_due and not served):
            others = {names.trunk_name(each) for each in inputs.keys() - {h.id for h in some}}
            survey = self._survey(some, others, are_all_trunks_wanted=has_lost_hosts or not others)
            survey = dataclasses.replace(survey, has_tunnels=has_tunnels)
            if survey.trunks is not None:
                survey = dataclasses.replace(survey, trunks=self._match_trunks(some, by_id, survey))
            for host in some:
                networking = attachments.networking(host, by_id[host.zone_id], survey)
                if networking != host.networking:
                    has_written = True
                    self._database.run(hosts.update, host.id, networking=networking)
        self._inputs = inputs
        if is_due:
            self._feed.advance(began)
        return has_written

    def _due(self, served: Sequence[records.Host]) -> set[str]:
        """The parents to read. Of many, those with a changed port, and a few others in turn."""
        parents = {each.id: each for each in served if each.parent_id}
        due = {each.id for each in served if not each.parent_id} | {*self._rotation.take(parents)}
        if len(parents) > changes.FEW:
            try:
                changed = {key for each in self._feed.read() for key in (each.id, each.device_id)}
            except changes.Unsupported:
                return due.union(parents)
            for host in parents.values():
                if not changed.isdisjoint((host.parent_id, *(e.port_id for e in host.uplinks))):
                    due.add(host.id)
        return due

    def _survey(
        self, served: Sequence[records.Host], others: Collection[str], are_all_trunks_wanted: bool
    ) -> Survey:
        """Read the parents' ports and trunks, less the trunks that have a name in `others`."""
        cloud = self._cloud
        parents = {host.id: host.parent_id for host in served if host.parent_id}
        ports = neutron.among(cloud, neutron.Port, parents.values(), by="device_id")
        with self._database.transaction() as connection:
            journal = port_bindings.among(connection, parents.values(), by="server_id")
        # A parent that is a child loses its port's device ID for a moment as it starts.
        moving = {p.port_id: p.server_id for p in journal if p.in_transit_since}
        ports |= neutron.among(cloud, neutron.Port, moving)
        by_parent: dict[str, list[neutron.Port]] = {}
        for port in sorted(ports.values(), key=lambda each: (each.created_at, each.id)):
            by_parent.setdefault(moving.get(port.id, port.device_id), []).append(port)
        carriers = {each for binding in journal for each in binding.carriers}
        below = ports | neutron.among(cloud, neutron.Port, carriers - ports.keys())
        trunks = self._our_trunks(None if are_all_trunks_wanted else parents)
        networks = neutron.among(cloud, neutron.Network, (p.network_id for p in ports.values()))
        if served:
            networks |= neutron.search(cloud, neutron.Network, {"provider:network_type": "flat"})
        return Survey(
            ports=by_parent,
            networks=networks,
            trunks=trunks and {name: each for name, each in trunks.items() if name not in others},
            untrunkable=self._untrunkable,
            carriers={p.port_id: [below[c] for c in p.carriers if c in below] for p in journal},
            open_physical_networks=self._options.open_physical_networks,
            max_pairs=self._options.max_address_pairs,
        )

    def _our_trunks(self, host_ids: Collection[str] | None) -> dict[str, neutron.Trunk] | None:
        """Our trunks, at least those of these hosts. None if the cloud has no trunks."""
        query: dict[str, object] = {"project_id": self._cloud.project_id, "description": _MARK}
        if host_ids is not None and len(host_ids) <= changes.FEW:
            query["name"] = [names.trunk_name(each) for each in host_ids or [""]]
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
