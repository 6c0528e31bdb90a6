"""Every reason that a condition can give, with its sentence."""

import enum


class Reason(enum.Enum):
    """Why a condition is true or false. The names are part of the API."""

    def __init__(self, holds: bool, message: str) -> None:
        self.holds = holds
        self.message = message

    # A zone's Registered.
    Registered = True, "Nova has the zone's aggregate."
    Registering = False, "The controller is setting this up in Nova."
    NameTaken = (
        False,
        "The cloud has an availability zone by this name. Delete the zone and choose another.",
    )
    CloudRefused = False, "Nova or Placement refused a change. The controller's log says why."

    Orphaned = False, "The zone's project was deleted. An administrator can empty and delete it."

    # A zone's HostsKnown, while they are not.
    UnknownHosts = (
        False,
        "Nova has hosts in the zone that nova-nested's database lacks. Their servers run on. "
        "The operator has to run 'nova-nested-manage db recover'.",
    )

    # A zone's HasReadyHost.
    HostReady = True, "A host is ready."
    NoHosts = False, "Delegate a host with 'openstack nested host delegate'."
    NoHostReady = False, "No host is ready. Their conditions say why."

    # A host's Joined.
    Joined = True, "The host has its certificate."
    AwaitingJoin = False, "Run 'nova-nested-agent join TOKEN' on the host."
    TokenExpired = False, "Get a new token with 'openstack nested host token issue'."

    # A host's ParentRunning.
    ParentRunning = True, "The parent server is running."
    ParentStopped = False, "Start the parent server, and its children will start with it."
    ParentGone = False, "The parent server was deleted. Delete its children and reclaim the host."

    # A host's InGoodStanding.
    InGoodStanding = True, "Nothing is held against the host."
    Quarantined = False, "The host is in quarantine, which an administrator can lift."
    Cloned = (
        False,
        "Two machines have this host's key. Join the one that has its servers with a new token.",
    )

    # A host's Connected.
    Connected = True, "The agent is connected."
    Disconnected = False, "The agent is not connected. Run 'nova-nested-agent status' on the host."

    # The Enabled of a pool's host. It also gives DisabledByOwner.
    Enabled = True, "The host is expected to be connected."

    # A host's HasDiskRoom.
    HasDiskRoom = True, "The host's disk has room."
    DiskPressure = False, "The host's disk is nearly full. Free some of it, or drain the host."

    # A host's Tidy, while it is not. The messages name the servers.
    UnknownDisks = (
        False,
        "The host has disks of servers that Nova does not place there, and they are kept. Once you "
        "are sure, remove each with 'nova-nested-agent discard'.",
    )
    DisksKept = (
        False,
        "The pool has rebuilt this host's servers elsewhere, and keeps its parent for their old "
        "disks. Start the parent to copy from them. 'openstack nested host reclaim' deletes it.",
    )
    NotRemoved = False, "The host fails to remove some disks. The agent's log says why."

    # A host's HasItsServers, while it has not. The message names the servers.
    ServersMissing = (
        False,
        "The connected machine lacks servers that Nova places on the host. If another machine has "
        "them, join that one with a new token. If their disks are lost, rebuild or delete them.",
    )

    # A host's Emptied, once it has been asked to be. The messages say how far it has got.
    Emptied = True, "No server is left on the host."
    Emptying = False, "Servers are leaving the host."
    Stuck = False, "A server cannot leave the host."

    # A host's Schedulable. It also gives Registering, CloudRefused and the reasons above.
    Schedulable = True, "New servers can land here."
    Reclaiming = False, "The host is being taken out of Nova."
    StillInUse = False, "Servers hold resources on the host. It is reclaimed once they are gone."
    ServiceFailed = False, "The host's compute service failed. The worker's log says why."
    NoRuntime = False, "The host can run nothing. Run 'nova-nested-agent check' on it."
    NoCapacity = False, "The reserves leave nothing. Lower them with 'openstack nested host set'."
    DisabledByOwner = False, "Enable the host with 'openstack nested host set --enable'."
    AwaitingApproval = False, "The zone is trusted, so an administrator has to approve the host."
    Disabled = False, "An administrator has disabled the host's compute service."
    DisabledAsNew = (
        False,
        "This cloud starts every new compute service disabled. Ask an administrator to enable the "
        "host's, or to set nova-nested's [controller] enable_new_services.",
    )
    FiltersMissing = (
        False,
        "The cloud's scheduler runs without nova-nested's filters, so no delegated host takes new "
        "servers. Ask the operator to run 'nova-nested-status health check'.",
    )
    ServiceDown = False, "Nova takes the host's compute service to be down."

    # A pool's AtSize.
    AtSize = True, "All its hosts are ready."
    Changing = False, "Hosts are being booted, replaced or removed."
    HostsUnready = False, "Some of its hosts are not ready. Their conditions say why."

    # A pool's CanBoot.
    CanBoot = True, "No boot has failed."
    BackingOff = False, "A boot failed, and will be tried again."

    # A pool's Tidy, while it is not. The message names the hosts.
    ParentsKept = (
        False,
        "Replaced hosts still have their servers' old disks, and count against your quotas. "
        "Reclaim each of them, which deletes its parent and those disks.",
    )

    # A pool's CanHeal, if its owner asked for healing.
    CanHeal = True, "A host that stays silent will be replaced."
    GatewayDown = (
        False,
        "The cloud's own gateway is down, so no host is replaced for being silent. Healing goes on "
        "once the operator has brought the gateway back.",
    )
    ManySilent = (
        False,
        "Most of the zone's hosts are silent, or were until lately, so none is replaced. Check "
        "their network. Healing goes on once at least half of them are connected.",
    )
    NoOtherHost = (
        False,
        "No other host shows that the zone's network works. The pool boots one, and replaces the "
        "silent host only if the new one stays connected.",
    )
