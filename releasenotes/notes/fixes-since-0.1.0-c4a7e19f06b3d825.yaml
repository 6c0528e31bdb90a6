---
fixes:
  - |
    Several faults could lose a container's data on a volume. Volumes are now mounted before the
    first process starts, a stop waits for a stalled volume, volumes keep working while a host shuts
    down, and an image of a running container has all that it had written. Zeroed blocks read as
    zeros on every back end.
  - |
    A stalled volume no longer hangs the host's other containers. A container whose volume breaks on
    the host is started again. An extended volume grows while its container runs.
  - |
    An attach or a detach that times out, or in which a worker dies, is finished. Nova, Cinder and
    the host could disagree about such a volume until its server was deleted.
  - |
    A VM that had started without a volume did not see a volume that was attached while it ran.
    Upgrade the agent, and then stop and start such a VM once.
  - |
    With os-brick, a live migration between two hosts of one worker no longer disconnects the VM's
    volume, a failed disconnect is tried again, and ``[volume] root_helper`` takes effect.
  - |
    An evacuation rebuilds each server once, leaves no second copy, and goes on after its worker has
    crashed. A forced reclaim no longer deletes servers that arrive after the request. A host cannot
    be reclaimed while a revert is taking a server back to it.
  - |
    A healing pool counts only silence during which most of the zone was connected. It leaves
    quarantined hosts alone, stops a parent only when its replacement is ready, and stops healing if
    the host returns.
  - |
    Drains and evacuations move an affinity group to one host, and move one member of a server group
    at a time. ``host drain --dry-run`` names each server that could not move. A move no longer
    fails because a disk is larger than the destination's ``image_cache_gb``.
  - |
    A server whose connected host lacks its disk, as after a join on the wrong machine, is in
    ``ERROR`` until the right machine joins again.
  - |
    ``db recover`` also brings back the settings of zones and hosts, and keeps a replaced key
    withdrawn. Transactions are tried again after a deadlock, as on Galera.
  - |
    The ML2 driver no longer keeps Neutron from making VLAN-transparent and QinQ networks, or from
    choosing DHCP agents. A server group without a policy no longer fails scheduling.
  - |
    When the port with the default route is detached, the next port takes the route. On
    ``address-pair``, a subnet without a gateway no longer cuts the host off from its own routes.
  - |
    The agent handles the differences of QEMU 6.2, 10 and 11, swtpm under AppArmor, firewalld, and a
    clock that is a week ahead. A slow host's servers no longer fail after 20 seconds with "The host
    has no tunnel".
  - |
    The dashboard's Edit dialogs no longer undo changes that were made while they were open.
    Horizon's own pages give the reasons for refusals, and show a container's console.
  - |
    The Ansible modules no longer mask the project's or the user's name in their results, which
    could break ``join_script``.
  - |
    ``openstack server rebuild --preserve-ephemeral`` no longer leaves a server in ``ERROR``.
    ``openstack nested image import`` keeps an image's ``HEALTHCHECK`` and ``SHELL``.
  - |
    Inviting a project that does not exist is refused, and a project that has left a zone can be
    invited again. A host that is down or disabled shows no free capacity.
  - |
    The extra ``server`` installs pyroute2. Without it, the tunnel service did not start with os-vif
    5.2.
