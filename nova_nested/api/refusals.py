"""Every refusal of a request about a host or a zone, with a remedy for the state at hand.

The dashboard and the commands both show these, so a remedy names an action and never an option.
"""

import enum

from nova_nested.api import errors

_IN_USE = "Servers on host {host} use its attachment."
_HAS_SERVERS = "Host {host} still has {count} server(s), {server} among them."
_HAS_MOVE = "Host {host} may hold a disk of server {server}, whose move is not over."
_END_MOVE = "Once that move has been confirmed or reverted, reclaim the host."
_GIVE_UP = (
    "evacuate it to rebuild them elsewhere and then reclaim it, or reclaim it by force to "
    "delete them."
)
_DELEGATED = "Server {server} is already the host {host}"


class Refusal(enum.Enum):
    """An HTTP status, a code for programs, and a sentence with places for its subjects."""

    def __init__(self, status: int, code: str, detail: str) -> None:
        self.status, self.code, self.detail = status, code, detail

    def error(self, **subjects: object) -> errors.ApiError:
        return errors.ApiError(self.status, self.code, self.detail.format(**subjects))

    NeedsMicroversion = 400, "invalid_input", "{what} needs microversion {version}."

    # Delegating a host.
    NoMachine = 400, "invalid_input", "Choose a parent server, or give the external host a name."
    ZoneDeleting = 409, "zone.deleting", "Zone {zone} is being deleted. Choose another."
    ParentNotFound = (
        400,
        "parent.not_found",
        "The project that owns zone {zone} has no server {server}. Delegate one of its own.",
    )
    ParentNotReady = (
        409,
        "parent.not_ready",
        "Server {server} is {status}. Delegate it once it is ACTIVE or SHUTOFF.",
    )
    ParentTooDeep = (
        409,
        "parent.too_deep",
        "Server {server} would be a host at depth {depth}, and this cloud allows {most}. "
        "Delegate a server from a lower layer.",
    )
    AlreadyDelegated = (
        409,
        "parent.already_delegated",
        f"{_DELEGATED}. Get a new join command for that host, or reclaim it first.",
    )
    StillDelegated = (
        409,
        "parent.already_delegated",
        f"{_DELEGATED}, which is being reclaimed. Delegate the server once that host is gone.",
    )
    HostNameTaken = (
        409,
        "host.duplicate_name",
        "The project already has a host named {host}. Choose another name.",
    )

    # Changing a host.
    AttachmentInUse = 409, "host.has_servers", f"{_IN_USE} Drain it first."
    AttachmentOfLostHost = (
        409,
        "host.has_servers",
        f"{_IN_USE} It is not connected, so bring it back and drain it, or evacuate it.",
    )
    KeyWithoutApproval = (
        400,
        "invalid_input",
        "Send key_fingerprint only with approved set to true.",
    )
    NotJoined = 409, "host.not_joined", "Host {host} has not joined. Approve it once it has."
    KeyChanged = (
        409,
        "host.key_changed",
        "The machine that has joined as host {host} does not have that key, so nothing was "
        "approved. Look at the host again, and check its new key with its owner.",
    )

    # Issuing a token.
    TokenWhileReclaiming = (
        409,
        "host.not_joinable",
        "Host {host} is being reclaimed. Once it is gone, delegate the machine again.",
    )
    TokenWithoutParent = (
        409,
        "host.not_joinable",
        "The parent server of host {host} was deleted. Reclaim the host, and delegate another.",
    )

    # Emptying and reclaiming a host.
    ServersChanged = (
        409,
        "host.servers_changed",
        "The servers on host {host} are not those that you confirmed, so nothing was done. It now "
        "has {count}. Look at them again, and confirm the new list.",
    )
    EvacuatingConnected = (
        409,
        "host.connected",
        "Host {host} is connected, and evacuating would lose its servers' disks. Drain it instead.",
    )
    EmptyingReclaimed = (
        409,
        "host.reclaiming",
        "Host {host} is being reclaimed, and has no server to move. Wait until it is gone.",
    )
    DrainingReclaimed = (
        409,
        "host.reclaiming",
        "Host {host} is being reclaimed, and can no longer connect to hand its servers over. "
        "Evacuate it, or reclaim it by force.",
    )
    HasServers = 409, "host.has_servers", f"{_HAS_SERVERS} Drain it, or delete them."
    ServersLeaving = (
        409,
        "host.has_servers",
        f"{_HAS_SERVERS} They are leaving it. Reclaim it once it is empty.",
    )
    LostHasServers = (
        409,
        "host.has_servers",
        f"{_HAS_SERVERS} It is not connected. If it is lost for good, with its disks, {_GIVE_UP} "
        "To keep their disks, bring the machine back, and then drain the host.",
    )
    GoneHasServers = (
        409,
        "host.has_servers",
        f"{_HAS_SERVERS} Its parent server was deleted, so {_GIVE_UP}",
    )
    ReclaimedHasServers = (
        409,
        "host.has_servers",
        f"{_HAS_SERVERS} It is being reclaimed, and can no longer connect. Evacuate it to rebuild "
        "them elsewhere, or reclaim it by force to delete them.",
    )
    HasMove = 409, "host.has_servers", f"{_HAS_MOVE} {_END_MOVE}"
    LostHasMove = (
        409,
        "host.has_servers",
        f"{_HAS_MOVE} The host is not connected. If it is lost for good, reclaim it by force. "
        f"Otherwise bring it back. {_END_MOVE}",
    )

    # Upgrading an agent.
    NoPackages = (
        409,
        "agent.no_package",
        "This cloud serves no package of the agent. Ask its operator to build one.",
    )
    NoPackage = (
        409,
        "agent.no_package",
        "This cloud serves no agent for {architecture}, the architecture of host {host}. Ask its "
        "operator to build one.",
    )
    UpgradeOfLostHost = (
        409,
        "host.not_connected",
        "Host {host} is not connected. Upgrade it once it is.",
    )
    UpgradesNotAllowed = (
        409,
        "agent.upgrades_not_allowed",
        "The machine of host {host} does not let the cloud upgrade its agent. Run "
        "'nova-nested-agent upgrade' there. That command's help says how to allow it.",
    )
    AgentCannotUpgrade = (
        409,
        "agent.too_old",
        "The agent of host {host} is too old to upgrade itself. Its servers run on while you run "
        "this on the machine: {command}",
    )

    # Zones.
    ZoneNameTaken = (
        409,
        "zone.duplicate_name",
        "A zone named {zone}, or the availability zone {availability_zone}, already exists. "
        "Choose another name.",
    )
    ZoneHasServers = (
        409,
        "zone.has_servers",
        "Zone {zone} has servers, which hold the resource classes that its hosts offer now. "
        "Delete them before changing whether it is prepaid.",
    )
    ZoneHasPools = 409, "zone.has_pools", "Zone {zone} still has pools. Delete them first."
    ZoneHasHosts = (
        409,
        "zone.has_hosts",
        "Zone {zone} still has {count} host(s). Reclaim them first.",
    )
    CpuModelLacking = (
        409,
        "zone.cpu_model_lacking",
        "Host {host} cannot run the CPU model {model}. Set no model, or choose one that all the "
        "zone's hosts have: {common}.",
    )
