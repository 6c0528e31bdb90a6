---
features:
  - >
    A container has a filesystem of its own, which moves block by block. Snapshots keep ACLs,
    attributes and hard links.
  - >
    ``nova-nested-manage db recover`` brings a restored database in line with Nova and Neutron.
  - >
    Hosts show the conditions ``HasDiskRoom`` and ``Tidy``. The agent has the setting ``min_free_mb``
    and the command ``discard``.
upgrade:
  - Run ``nova-nested-manage db sync``.
  - >
    A new container's image counts against its flavor's disk. Existing containers keep their room.
  - >
    Upgrade the agent on both hosts before moving a container, or its ACLs and attributes are dropped.
    The agent cannot be downgraded once it has made a container.
security:
  - >
    Nova's ``/os-volumes_boot`` routes have the same guards as ``/servers``, and Neutron keeps a
    project from deleting the port that carries its children.
fixes:
  - >
    A disk is removed only when Nova says that its server was deleted or is safe elsewhere. A
    reclaim, a revert, a lost record, a cell that is down and a restored database no longer lose one.
  - >
    One server's failure does not hold up its neighbours, and shows in its events.
