---
features:
  - |
    Streams pass SOCKS and TLS proxies, and pass between several gateways without ``peer_host``. So
    such hosts gain ``server exec``, volumes, tunnels and live migration.
upgrade:
  - |
    Images, disks and consoles now travel only in streams. With several gateways and no
    ``[gateway] peer_host``, let the gateways reach one another at ``bind_port``.
  - |
    An agent of the first release can no longer connect, and one of the second that is behind a SOCKS
    or TLS proxy gets no image, disk or volume. Their hosts show ``AgentTooOld``, and their servers run
    on. ``nova-nested-status upgrade check`` counts them. Upgrade the cloud first. Then, on each such
    machine, install the newer package and restart the agent.
  - |
    A container of the first release gets a filesystem of its own at its next start. Its host needs
    free space for one copy of its files meanwhile.
  - |
    A cold move that is under way during the upgrade goes back to its source. Afterwards, delete any
    image of the service project that has the tag ``nova-nested-move``.
  - |
    The Python modules of the worker and the agent have moved, and so have the names of their loggers.
    Install the package again, so that its entry points are current.
fixes:
  - |
    An unforeseen error no longer ends the periodic work of a worker or an agent until its restart.
