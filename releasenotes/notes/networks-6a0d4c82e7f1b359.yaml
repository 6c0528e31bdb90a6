---
features:
  - |
    Hosts with ``bridge`` or ``address-pair`` enforce the bandwidth limits, packet rate limits and
    DSCP marks of Neutron's QoS policies, also those that are set while a server runs.
upgrade:
  - |
    Restart Neutron before the workers. They read the members of security groups from the new API
    extension ``nested-group-members``.
  - |
    QoS policies that were ignored on ``bridge`` and ``address-pair`` take effect once a host's
    agent is upgraded. Until then that host is refused new servers and ports that have a limit. A
    rule for a minimum bandwidth or packet rate is refused there in any case.
  - |
    An upgraded agent keeps an idle ``nft`` process, which owns the table ``nova_nested_guard``.
    Leave that table out of any ruleset that you save.
security:
  - |
    With OVN, a member's allowed address pairs no longer count as addresses of a remote group on
    ``bridge`` and ``address-pair``, as they do not in OVN itself. A pair of ``0.0.0.0/0`` opened
    such servers to everyone. To admit a pair's address, name it in a rule or an address group.
  - |
    A worker with many ports revokes a deleted member of a remote group at its next poll. An address
    that joined and left a group between two polls no longer stays allowed.
  - |
    After ``nft flush ruleset``, a server that its host filters for can send nothing until its rules
    are back. Upgrade the agent.
  - |
    On Nova 33, asking for a console's URL no longer lets a connection into the worker's port for
    that console. A console there opens a second later than before.
fixes:
  - |
    The ML2 driver no longer keeps Neutron from making VLAN-transparent and QinQ networks, or from
    choosing DHCP agents that reach a network. It no longer changes the list of QoS rule types.
  - |
    A port whose allowed address pair is the address of an unbound ordinary server can be deleted
    and detached again.
  - A server group without a policy no longer fails scheduling.
  - |
    When the port with the default route is detached, the next port takes the route. A running
    container needs an upgraded agent for that, and otherwise gets it at its next start.
