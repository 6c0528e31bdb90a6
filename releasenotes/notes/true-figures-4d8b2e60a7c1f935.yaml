features:
  - |
    Microversion 1.6 gives a project's name beside its ID, and a pool's ``host_count`` and
    ``ready_count``. ``server list`` includes new, failed and shelved servers, shows ``UNKNOWN``
    for a running server whose host is not connected, and gives the use of a container's root volume.
  - |
    ``pool set`` has ``--no-key-name``, ``--no-availability-zone`` and ``--no-security-group``.
upgrade:
  - |
    Upgrade a host's agent to see the use of root volumes, and the exit status of a container that
    has stopped.
  - |
    From microversion 1.6, which the client and the Ansible modules use, a pool's ``size`` outside
    its bounds is refused. Earlier microversions still bring it within them.
fixes:
  - |
    Inviting an ID of no project is refused, and a project that has left a zone can be invited again.
  - |
    A pool is refused a key pair that the user who boots its hosts lacks, also when another user
    renews its trust.
  - |
    Servers no longer show twice while one is being scheduled, and a server's ``size`` leaves out
    the flavor's disk if it boots from a volume.
  - |
    A host that is down or disabled has no free capacity, and a member is shown no more than is left
    of its share.
