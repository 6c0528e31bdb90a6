---
features:
  - >
    Images, snapshots, moved disks and serial consoles travel in streams of their own. A move goes from
    host to host, and needs no Glance.
  - >
    Drains and evacuations work for servers whose image, kernel or ramdisk is shared or private.
  - >
    The controller, the worker and the gateway write a Guru Meditation Report on ``SIGUSR2``.
upgrade:
  - Run ``nova-nested-manage db sync``.
  - >
    With more than one gateway, set ``[gateway] peer_host`` on each, and open ``peer_port`` between them.
    Until then, and for agents of the first release, data travels as it did.
  - >
    The gateway runs as two processes, and the worker has a second socket, whose path is that of
    ``[compute] socket`` with ``.streams`` added.
  - >
    The worker's Python modules have moved, and so have the names of their loggers. Some log lines are
    reworded, such as ``Migration ID of server ID is stuck in state S``.
  - oslo.messaging must be older than version 19.
