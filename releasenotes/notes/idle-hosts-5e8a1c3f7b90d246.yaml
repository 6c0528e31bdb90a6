---
upgrade:
  - |
    Nova's audit of a host on which nothing is being done now runs every four hours, and the
    routine comparison of its servers' power states every hour. ``[compute] idle_audit_interval``
    sets both.
  - |
    All the servers that an agent starts share two helper processes. Those that run already keep
    their own until they are next started.
fixes:
  - |
    On ``address-pair`` with OVN, a router now reaches the IPv6 address of a dual-stack server after
    it has moved. Upgrade the agent.
  - A port that is attached to a paused container no longer answers until the container is woken.
  - A tunnel is no longer cut as silent while its host waits for a low ``[tunnel] host_mbps``.
