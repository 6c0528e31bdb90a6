---
upgrade:
  - |
    Operators must follow "Coming from 0.1.0" on the manual's page "Upgrade nova-nested". The order
    of the steps matters. The upgrade needs ``db sync``, the new systemd units, a build of the agent,
    and ``ceph-common`` for Ceph's volumes. The quotas ``zone_vcpus``, ``zone_memory_mb`` and
    ``zone_disk_gb`` now count after allocation ratios.
  - |
    Hosts' owners must run one command on each machine to replace the agent that pip installed, and
    should then reboot the containers. **If an application has its working folder on a volume, copy
    its data out first.** The same page has the steps. An agent of the first release, or one of
    0.1.0 behind a SOCKS or TLS proxy, takes no new servers until it is replaced.
  - |
    A revert after a resize on the same host keeps what a container has written since the resize,
    and what any server has written to an ephemeral disk. The revert is refused if a container's
    files no longer fit its old disk. To be able to go back to the earlier files, take a snapshot
    first.
  - |
    Attaching a volume to a running container is refused if the volume would hide a mount, a folder
    in use, or files. Stop the server to attach such a volume. After a detach, writes to the
    volume's mount point fail until the container next starts.
  - |
    A container mounts a clone, or a volume made from a snapshot, at the ``nested:mount`` of its
    source. If the source has been deleted, set that property on the copy. Volumes that are already
    attached keep their mount points.
  - |
    ``#container-config`` now also counts below ``---`` or a comment. A server whose settings were
    ignored for that reason gets them at its next move or rebuild. If those settings have a mistake,
    rebuild the server with other user data before you move or shelve it.
  - |
    An application container is refused if its user data looks like settings that would be ignored,
    such as a ``#cloud-config``, or the keys of ``#container-config`` without that line. If your own
    program reads such data, start the data with a line such as ``#!app``.
  - |
    A new or rebuilt container whose image has a ``HEALTHCHECK`` is checked, and its restart policy
    acts on the result. ``healthcheck: {disable: true}`` turns the check off.
  - |
    When the user of an ``exec`` disconnects, all of the command's processes end. Start a process
    that is to stay with ``setsid``.
  - |
    A system container starts with a soft limit of 1024 open files. Each server's log takes up to
    10 MiB of its host's disk.
  - |
    A VM whose guest panics is no longer powered off. It reboots if the guest is set up for that,
    and otherwise stays ``ACTIVE``.
  - |
    On ``address-pair``, each of a server's own prefixes takes one of the allowed address pairs of
    its host's port, so ``free_addresses`` may fall. A server with a pair that its host cannot route
    shows the failed action ``route-pairs``, and runs as before.
  - |
    On ``bridge`` and ``address-pair``, a new server or port is refused if its QoS policy has a
    minimum bandwidth or packet rate.
  - |
    A pool with bounds no longer stops a server to save a host. For the former behaviour, run
    ``openstack nested pool set POOL --consolidate cold``. A create that finds no room now waits for
    a new host, up to ``--max``. A ``--size`` outside the bounds is refused.
  - |
    A healing pool keeps the parent of a replaced host whose servers had local disks. The parent
    stays stopped, and counts against quota, until you reclaim the host.
  - |
    Check your scripts. At a terminal, ``host reclaim --force`` asks before it deletes servers.
    ``server list`` has the new column ``Health`` after ``Status``, and includes servers that are on
    no host. Nova answers 400 or 409, in place of 202, to a resize, migration, unshelve or rebuild
    that is bound to fail.
deprecations:
  - |
    ``[join] agent_package`` serves only clients of earlier releases. Run
    ``nova-nested-manage agent build`` instead.
