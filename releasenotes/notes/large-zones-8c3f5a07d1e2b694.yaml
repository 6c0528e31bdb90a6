---
features:
  - |
    A zone's aggregate no longer gains metadata for each host or member, which Nova read once for
    every host. Those items are on a second aggregate, ``nested-zone-ID-details``, which has no
    hosts and no availability zone.
  - |
    Every list command, and ``zone tree``, takes ``--limit`` and ``--marker``. In microversion 1.7,
    the lists of members, flavors, a host's servers and a drain's plan have pages too. Earlier
    microversions still give them whole. The dashboard's Layers page has pages of hosts.
upgrade:
  - |
    Install this release beside Nova, and restart every nova-api and nova-scheduler, before you
    restart the controller. They read both formats. The controller then copies each zone's hosts
    and members to its second aggregate, switches the zone to that copy, and removes the old
    items a few at a time. You can interrupt it at any point.

    If the controller is upgraded first, the earlier scheduler admits no project that it should
    not. But until you restart it with this release, it refuses members and servers that name a
    network, and does not know which hosts share a machine.
  - |
    To go back, start the earlier controller first, and let it write its items again. Only then go
    back in nova-api and nova-scheduler, and delete the aggregates whose names end in ``-details``.
  - |
    A script that reads ``nested:member:`` or a host's items from a zone's aggregate finds them on
    the second one. ``nested:packing``, ``nested:prepaid``, ``nested:public`` and ``nested:trusted``
    are left out while they have their defaults.
