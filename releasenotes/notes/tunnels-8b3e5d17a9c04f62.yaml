---
features:
  - |
    The attachment ``tunnel`` puts children on any tenant network from a host
    anywhere, also behind NAT or an HTTP proxy. It needs the new service
    ``nova-nested-tunnel`` on network nodes, a new agent, and microversion 1.4
    to ask for it by name.
  - |
    A wiring plugin says where it serves, in ``offer`` and ``complete``.
upgrade:
  - |
    Run ``nova-nested-manage db sync``. Nothing changes for hosts until a tunnel
    service runs. Those that have joined then keep their attachment, and use a
    tunnel for the networks that they did not reach.
  - |
    With ML2/OVN, set ``[network] fallback_name_servers`` to Neutron's
    ``[ovn] dns_servers``.
fixes:
  - |
    A child whose subnet names no name server gets the subnet's DHCP agent, or
    ``[network] fallback_name_servers``.
  - |
    A subnet's host route with the next hop 0.0.0.0 reaches the guest.
  - |
    With a DHCP agent, the port of a stopped child shows ``DOWN``.
  - |
    A paused container no longer answers pings.
