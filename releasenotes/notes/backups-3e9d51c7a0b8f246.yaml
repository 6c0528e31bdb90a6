---
features:
  - |
    ``openstack nested backup`` backs up a server's root disk, ephemeral disks and volumes at one
    instant, once or by a schedule for a server or a zone, and restores them to a new server. The
    backups are images in Glance, stored as their owner. It needs microversion 1.7 and a current
    agent.
  - |
    A snapshot copies a running server's disk before it pauses the server, and in the pause
    writes only what has changed since.
