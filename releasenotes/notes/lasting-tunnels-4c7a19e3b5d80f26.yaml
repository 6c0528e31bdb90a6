---
features:
  - |
    Tunnels go on while the API, the controller, a worker, the broker, the
    database or the tunnel service's own process is away. With a new agent they
    also come back after a gateway's restart without any of those.
  - |
    A tunnel service proves that its Open vSwitch passes frames, on a bridge
    ``br-nested-probe`` of its own. If none passes, its health check fails and
    its ports go to another copy. It gets them back when it has recovered.
  - |
    A server whose tunnel stays down gets the action ``network-stalled``, and
    its host shows ``NetworkStalled``.
upgrade:
  - |
    Install the new ``nova-nested-tunnel.service``, whose ``KillMode=process``
    lets the relays outlast the service. The service needs ``ovs-vsctl``, and no
    longer needs ethtool. Its first start plugs each port anew.
  - |
    Stopping a tunnel service no longer moves its ports. To take its machine
    out, run ``nova-nested-tunnel --retire`` after the stop.
fixes:
  - |
    A host that came back unchanged after a gateway's restart waited up to 30 s
    for its tunnel.
  - |
    On Open vSwitch's userspace datapath, a child behind a line that loses
    packets lost most of its speed towards the cloud.
  - |
    A tunnel works through a proxy that is reached over TLS.
