---
security:
  - |
    Cluster API took every zone that a project could see as a place for control planes, also a
    public zone or another project's shared zone. That zone's owner could read the cluster's
    secrets. **Check where your clusters' control planes run.** Nova now lists a zone to Cluster API
    only if the zone is trusted, or if the project has chosen it.
  - |
    The root user of a container could remount ``/config-drive`` for writing, and fill the host's
    disk. Upgrade the agent, and reboot the containers of projects that you do not trust.
  - |
    With OVN, hosts with ``bridge`` or ``address-pair`` counted allowed address pairs as addresses of
    a remote security group, so a pair of ``0.0.0.0/0`` opened their servers to everyone. Pairs no
    longer count. To admit a pair's address, name it in a rule or an address group.
  - |
    An address that had left a remote security group could stay allowed on those hosts. After
    ``nft flush ruleset``, their servers could send unfiltered until the rules were back. The second
    fix needs the new agent.
  - |
    ``exec --user UID`` ran with group 0. It now has the groups that the container lists for that
    user.
  - |
    On Nova 33, asking for a console's URL let a connection into the worker's port for that console.
    The port now opens only when the proxy has checked a token, so a console opens a second later.
  - |
    When two pages of the dashboard were loaded at once, a button on one page could act on the other
    page's zone, and one user's filter could show to another user.
  - |
    Any local user could hold the lock file of the agent or of a worker, and so keep it from
    starting.
  - |
    ``nested_barred`` now also bars volumes that are made from the image. Keep Cinder's policy rules
    ``volume_extension:volume_image_metadata:set`` and ``:remove`` for administrators. A host that is
    forced down now loses a deleted server's volumes at once, even while Cinder does not answer.
  - |
    New features let a host learn more. It learns the names and addresses of the servers that share
    a project and a network with its own servers, and the addresses of its peers in the zone. It
    listens for those peers on TCP ports 8797 and 8798. The cloud learns on which ports the host's
    own programs listen. The manual's threat model has the details.
