---
features:
  - |
    ``openstack nested zone rebalance`` moves servers, one at a time, until a zone follows its
    packing. It stops no server unless it is given ``--cold``, and has a ``--dry-run``.
  - |
    A server with the metadata ``nested:pinned=true`` is moved only by a person. Pools, rebalances
    and healing leave it where it is.
fixes:
  - |
    Drains and moves now move one member of a server group at a time, also when the members are on
    several hosts that are being drained.
