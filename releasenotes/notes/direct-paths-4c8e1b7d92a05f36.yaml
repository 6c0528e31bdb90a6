---
features:
  - |
    Tunnelled servers of one zone and one network talk to each other without the
    cloud: in the kernel on one host, and over TLS between hosts that reach each
    other. That traffic goes on while the site's line is down. From microversion
    1.7 a host shows in ``peers`` which other hosts it reaches directly.
upgrade:
  - |
    A host gets direct paths once its agent is upgraded, so upgrade every worker
    first. While a host has a peer, it listens on TCP port 8797.
  - |
    Neutron's switch no longer sees the traffic on a direct path. Hosts enforce
    security groups and port security there, and a port with a QoS policy gets no
    direct path. If the cloud uses firewall groups, logging or mirroring on
    children's ports, set ``[tunnel] direct_paths = false`` for the workers before
    agents are upgraded.
  - |
    An agent that has to load ``br_netfilter`` now sets
    ``net.bridge.bridge-nf-call-*`` to 0, which leaves the host's other bridges as
    they were without the module.
