---
upgrade:
  - |
    A VM that an upgraded agent has started migrates live only to a host whose
    agent is upgraded too.
fixes:
  - |
    A VM that had started without a volume, an ephemeral disk or swap did not
    see a volume that was attached while it ran, although Cinder showed it as
    in use. The same held for the first port of a q35. Upgrade the host's agent,
    and then stop and start such a VM once.
