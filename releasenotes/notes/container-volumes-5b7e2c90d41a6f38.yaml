---
upgrade:
  - |
    Upgrade each host's agent, and then reboot its containers that have volumes. If an application
    has its working folder on a volume, copy its data out first, with ``openstack nested server exec``
    and the path ``/proc/1/cwd``. Until now that data went to the root disk, and the volume will cover it.
  - |
    Attaching a volume to a running container is now refused if the volume would hide a mount, a
    folder in use, or files. Stop the server, attach the volume, and start the server.
  - |
    After a detach, writes to the volume's place fail until the container next starts.
  - |
    A container no longer starts with two volumes at one place. Change ``nested:mount`` on one of them.
fixes:
  - |
    A container's volumes are mounted before its first process starts, and a blank volume gets the
    files, the owner and the mode of the folder that it covers.
  - |
    An extended volume grows while its container runs, and growing leaves no ``lost+found``.
  - |
    An image of a running container with a root volume has all that the container had written.
  - |
    Blocks that a container's filesystem zeroes read as zeros on every back end.
  - |
    Volumes and tunnels keep working while a host shuts its servers down.
  - |
    A container whose volume breaks on the host is started again, and a detach fails if it cannot
    write the last data.
  - |
    Reverting a move no longer stalls a volume that has since gone to another server on that host.
