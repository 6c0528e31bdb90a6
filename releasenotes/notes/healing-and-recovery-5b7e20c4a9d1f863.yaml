---
features:
  - >
    API version 1.6 adds ``servers_digest``. A reclaim or an evacuation that has it is refused unless
    the host has exactly the servers that its caller confirmed. The dashboard sends it, and so do
    ``host reclaim --server``, the SDK's ``servers=`` and the Ansible module ``host``.
upgrade:
  - >
    A healing pool no longer deletes the parent of a replaced host whose servers had local disks.
    The parent stays stopped, and counts against the project's quotas, until its owner runs
    ``openstack nested host reclaim``.
  - >
    At a terminal, ``openstack nested host reclaim --force`` lists the servers and asks before it
    deletes them. A forced reclaim that is under way during the upgrade shows ``Stuck`` if the host
    still has servers. Ask for it again.
  - >
    Upgrade the cloud before the dashboard and the Ansible collection, whose forced reclaim needs
    API version 1.6.
  - >
    The controller keeps a copy of each zone's settings in the metadata of the zone's second
    aggregate. Let the upgraded controller run once before you rely on ``db recover``.
fixes:
  - >
    ``host evacuate`` rebuilds each server once. An evacuation that fails, comes late, or whose
    server is deleted meanwhile leaves no second copy, and one goes on after its worker has crashed.
  - >
    A healing pool counts only silence during which most of the zone was connected. It leaves hosts
    in quarantine alone, stops a parent only once its replacement is ready, and gives up healing when
    the host returns.
  - >
    A server that its connected host does not have, as after a join token was used on another
    machine, is in ``ERROR`` until the machine that has it joins again. The host shows
    ``ServersMissing``.
  - >
    A forced reclaim no longer deletes servers that arrive after it was asked for.
  - >
    Transactions are tried again after a deadlock, as a Galera cluster with several writers gives,
    and reads on Galera wait for what other nodes have committed.
  - >
    ``db recover`` brings back a zone's CPU model, description, networks and members' limits, and its
    hosts' names, reserves, ratios, quarantine and approval. A key that was replaced after the backup
    stays withdrawn.
