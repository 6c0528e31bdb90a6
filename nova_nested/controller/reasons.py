"""Every reason that a condition can give, with its sentence and its usual remedy.

The dashboard and the commands both show these, so a remedy names an action and never an option.
"""

import enum

_NEW_TOKEN = "(New Join Command, or 'openstack nested host token issue')"


class Reason(enum.Enum):
    """Why a condition is true or false. The names are part of the API."""

    def __init__(self, holds: bool, fact: str, remedy: str = "") -> None:
        self.holds, self.fact, self.remedy = holds, fact, remedy
        self.message = f"{fact} {remedy}".strip()

    # A zone's Registered.
    Registered = True, "Nova has the zone's aggregate."
    Registering = False, "The controller is setting this up in Nova.", "Wait a moment."
    NameTaken = (
        False,
        "The cloud already has an availability zone by this name.",
        "Reclaim any hosts of the zone, delete it, and create one with another name.",
    )
    CloudRefused = (
        False,
        "Nova or Placement refused a change. The controller tries again.",
        "If this lasts, tell the operator: the controller's log says why.",
    )

    Orphaned = (
        False,
        "The zone's project was deleted.",
        "An administrator can empty and delete the zone.",
    )

    # A zone's HostsKnown, while they are not.
    UnknownHosts = (
        False,
        "Nova has hosts in the zone that nova-nested's database lacks. Their servers run on.",
        "Ask the operator to run 'nova-nested-manage db recover'.",
    )

    # A zone's HasReadyHost.
    HostReady = True, "A host is ready."
    HostOnDemand = True, "A pool starts a host for the next server."
    NoHosts = False, "The zone has no host.", "Its owner can delegate one, or create a pool."
    NoHostReady = (
        False,
        "No host is ready.",
        "The zone's owner can see why in each host's conditions.",
    )

    # The WithinQuota of a zone or a host, while it is not. The messages name the quotas.
    QuotaReached = (
        False,
        "The zone's hosts together offer all that its project's quota allows.",
        "Another host or a higher ratio adds nothing, until an administrator raises that quota.",
    )

    # A host's Joined.
    Joined = True, "The host has its certificate."
    AwaitingJoin = (
        False,
        "No machine has joined yet.",
        f"Run the join command on the machine. If you have lost it, get a new one {_NEW_TOKEN}.",
    )
    TokenExpired = (
        False,
        "No machine has joined, and the host has no valid join token.",
        f"Get a new join command {_NEW_TOKEN}, and run it on the machine.",
    )

    # A host's ParentRunning.
    ParentRunning = True, "The parent server is running."
    ParentStopped = (
        False,
        "The parent server is not running.",
        "Start, resume or unshelve it. The host's servers then start with it.",
    )
    ParentGone = (
        False,
        "The parent server was deleted.",
        "Reclaim the host by force, which deletes its servers, or first evacuate it to rebuild "
        "them elsewhere.",
    )

    # A host's InGoodStanding.
    InGoodStanding = True, "Nothing is held against the host."
    Quarantined = False, "The host is in quarantine.", "An administrator can lift the quarantine."
    Cloned = (
        False,
        "Two machines have this host's key.",
        f"Get a new join command {_NEW_TOKEN}, and run it on the machine that has the host's "
        "servers.",
    )

    # A host's AgentSupported, while it is not.
    AgentTooOld = (
        False,
        "The agent is too old for this cloud. The host's servers run on.",
        "Ask for the host's upgrade. The answer contains a command: run it on the machine.",
    )

    # A host's Connected.
    Connected = True, "The agent is connected."
    Disconnected = (
        False,
        "The agent is not connected.",
        "Start the machine, or run 'nova-nested-agent status' on it to see why. If it is lost for "
        "good, first restore the backups of the servers that had data on it. Then evacuate or "
        "reclaim the host.",
    )

    # The Enabled of a pool's host. It also gives DisabledByOwner.
    Enabled = True, "The host is expected to be connected."

    # A host's HasDiskRoom.
    HasDiskRoom = True, "The host's disk has room."
    DiskPressure = (
        False,
        "The host's disk is nearly full.",
        "Free some space on it, or drain the host.",
    )

    # A host's HasItsDevices, while it has not. The message names the devices.
    DevicesMissing = (
        False,
        "Devices that the host offers are missing, so their servers cannot start.",
        "Bring the devices back. Or move their servers, take the devices out of agent.conf, and "
        "restart the agent.",
    )

    # A host's OffersItsDevices, while it does not. The message says which part is left out.
    DevicesRefused = (
        False,
        "The cloud ignores some of the devices that the host offers.",
        "In its agent.conf, give each model and runtime a type of its own, with at most 8 types. "
        "Then restart the agent.",
    )

    # A host's Tidy, while it is not. The messages name the servers.
    UnknownDisks = (
        False,
        "The host has disks of servers that Nova does not place there, and they are kept.",
        "If you do not need the disks, run 'nova-nested-agent discard ID' on the machine for each.",
    )
    DisksKept = (
        False,
        "The pool has rebuilt this host's servers elsewhere, and keeps its parent for their old "
        "disks.",
        "Start the parent to copy from them. Reclaim the host to delete the parent.",
    )
    NotRemoved = (
        False,
        "The host fails to remove some disks, and keeps trying.",
        "The agent's log on the machine says what to fix.",
    )

    # A host's HasItsServers, while it has not. The message names the servers.
    ServersMissing = (
        False,
        "The connected machine lacks servers that Nova places on the host.",
        f"If another machine has them, get a new join command {_NEW_TOKEN}, and run it there. If "
        "their disks are lost, rebuild or delete them.",
    )

    # A host's NetworksWork and VolumesWork, while they do not. The messages say why, and for whom.
    NetworkStalled = (
        False,
        "Running servers are cut off from the cloud's networks.",
        "Traffic resumes by itself. If this lasts while the host is connected, tell the operator.",
    )
    VolumeStalled = (
        False,
        "Running servers wait for their volumes.",
        "They go on by themselves. If this lasts while the host is connected, tell the operator.",
    )

    # A host's Emptied, once it has been asked to be. The messages say how far it has got.
    Emptied = True, "No server is left on the host."
    Emptying = False, "Servers are leaving the host.", "Wait for that."
    Stuck = False, "A server cannot leave the host.", "The message says why, and what to do."

    # A lost host's Healed, in a zone that heals. The messages say how far that has got.
    Healed = True, "No server is left on the lost host."
    Healing = False, "The lost host's servers are being started elsewhere.", "Wait for that."
    ServersWait = (
        False,
        "Servers of the lost host wait for their owners.",
        "The message says why, and what to do.",
    )
    HealingPaused = (
        False,
        "The host is silent, but the cause may be its site's network or the cloud, so no server is "
        "started elsewhere.",
        "Healing goes on once the cloud's gateways, and at least half of the zone's enabled hosts, "
        "have been connected for a while. Disable any host that is off on purpose.",
    )

    # A host's Schedulable. It also gives Registering, CloudRefused and the reasons above.
    Schedulable = True, "New servers can land here."
    Reclaiming = False, "The host is being taken out of Nova.", "Wait a moment."
    StillInUse = (
        False,
        "Servers hold resources on the host, which holds up its reclaim.",
        "The host can no longer connect, so evacuate it to rebuild them elsewhere, or reclaim it "
        "by force to delete them.",
    )
    ServiceFailed = (
        False,
        "The host's compute service failed, and is started again.",
        "If this lasts, tell the operator: the worker's log says why.",
    )
    NoRuntime = (
        False,
        "The host can run neither containers nor VMs.",
        "Run 'nova-nested-agent check' on the machine, and install what it names.",
    )
    NoCapacity = False, "The host has nothing to offer of one resource.", "Lower its reserve."
    NoVlans = (
        False,
        "The host's attachment is a trunk, and the machine cannot make VLANs.",
        "Load the kernel module 8021q on it and restart its agent, or change the host's attachment "
        "to address-pair or tunnel while it has no servers.",
    )
    DisabledByOwner = False, "The host is disabled.", "Enable it to let it take new servers."
    AwaitingApproval = (
        False,
        "The zone is trusted, and this machine is not approved yet.",
        "Ask an administrator to approve the host.",
    )
    Disabled = (
        False,
        "An administrator has disabled the host's compute service in Nova.",
        "Ask an administrator to enable that service.",
    )
    DisabledAsNew = (
        False,
        "This cloud starts every new compute service disabled.",
        "Ask an administrator to enable the host's service, or to set nova-nested's [controller] "
        "enable_new_services.",
    )
    FiltersMissing = (
        False,
        "The cloud's scheduler runs without nova-nested's filters, so no delegated host takes new "
        "servers.",
        "Ask the operator to run 'nova-nested-manage cloud enable', and to restart the scheduler.",
    )
    ServiceDown = (
        False,
        "Nova reports the host's compute service as down.",
        "If this lasts, ask an administrator whether that service is forced down.",
    )

    # A pool's AtSize.
    AtSize = True, "All its hosts are ready."
    Changing = False, "Hosts are being booted, replaced or removed."
    HostsUnready = False, "Some of its hosts are not ready. Their conditions say why."

    # A pool's CanBoot.
    CanBoot = True, "No boot has failed."
    BackingOff = False, "A boot failed, and will be tried again."

    # A pool's CanGrow, while it cannot. The message says why.
    NoStandby = False, "The pool cannot start a host for a new server that finds no room."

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
