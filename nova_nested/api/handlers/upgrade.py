"""/v1/hosts/{host_id}/upgrade and /v1/zones/{zone_id}/upgrade"""

import uuid
from collections.abc import Mapping

import sqlalchemy as sa

from nova_nested.api import agents, errors
from nova_nested.api.call import Call
from nova_nested.api.handlers.host import is_connected, visible_host
from nova_nested.api.handlers.zone import visible_zone
from nova_nested.api.policies import host as policy
from nova_nested.api.refusals import Refusal
from nova_nested.api.schemas import host as schema
from nova_nested.api.schemas.common import Id
from nova_nested.common import agent_packages, join_script
from nova_nested.db import hosts, records
from nova_nested.protocol.messages import Capability
from nova_nested.protocol.packages import Package


def upgrade_host(call: Call, host_id: Id) -> schema.Upgrades:
    """Upgrade a host's agent to the cloud's package. The host's servers keep running."""
    offered = agent_packages.current(call.conf)
    with call.database.transaction() as connection:
        host = visible_host(call, connection, host_id, lock=True)
        call.authorize(policy.UPGRADE, host.project_id)
        upgrade = _enqueue(call, connection, host, offered)
    return _answer(call, [(host, upgrade)])


def upgrade_zone(call: Call, zone_id: Id) -> schema.Upgrades:
    """Upgrade a zone's agents one at a time, and skip the hosts that cannot be upgraded."""
    offered = agent_packages.current(call.conf)
    asked: list[tuple[records.Host, records.Upgrade | str]] = []
    with call.database.transaction() as connection:
        call.authorize(policy.UPGRADE, visible_zone(call, connection, zone_id).project_id)
        if not offered:
            raise Refusal.NoPackages.error()
        for each in hosts.find(connection, zone_id=zone_id):
            if host := hosts.get(connection, each.id, lock=True):
                try:
                    asked.append((host, _enqueue(call, connection, host, offered)))
                except errors.ApiError as refusal:
                    asked.append((host, refusal.detail))
    return _answer(call, asked)


def _enqueue(
    call: Call, connection: sa.Connection, host: records.Host, offered: Mapping[str, Package]
) -> records.Upgrade:
    """Return the host's upgrade, which is done already if the host has that version."""
    if host.upgrade and not host.upgrade.is_over:
        return host.upgrade
    if not offered:
        raise Refusal.NoPackages.error()
    if host.facts is None or not is_connected(connection, host):
        raise Refusal.UpgradeOfLostHost.error(host=host.name)
    if (package := offered.get(host.facts.architecture)) is None:
        raise Refusal.NoPackage.error(host=host.name, architecture=host.facts.architecture)
    upgrade = records.Upgrade(id=str(uuid.uuid4()), package=package, since=records.now())
    if host.facts.agent_version == package.version:
        return upgrade.became(records.UpgradeState.DONE, upgrade.since)
    if not host.has(Capability.UPGRADE):
        if (download := agent_packages.download(call.conf, host.project_id)) is None:
            raise Refusal.NoPackages.error()
        command = join_script.command(download, None)
        raise Refusal.AgentCannotUpgrade.error(host=host.name, command=command)
    if not host.has(Capability.UPGRADES_ALLOWED):
        raise Refusal.UpgradesNotAllowed.error(host=host.name)
    hosts.update(connection, host.id, upgrade=upgrade)
    return upgrade


def _answer(call: Call, asked: list[tuple[records.Host, records.Upgrade | str]]) -> schema.Upgrades:
    shown = []
    for host, upgrade in asked:
        if isinstance(upgrade, str):
            view = schema.Upgrade(records.UpgradeState.SKIPPED, None, upgrade, records.now())
        else:
            view = agents.upgrade_view(upgrade)
            if not upgrade.is_over and upgrade != host.upgrade:
                told = f"Asked for the agent {upgrade.package.version}."
                call.note("host.upgrade", host, message=told)
        shown.append(schema.HostUpgrade(host.id, host.name, view))
    return schema.Upgrades(shown)
