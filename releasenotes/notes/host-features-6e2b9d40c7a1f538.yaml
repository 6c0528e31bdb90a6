---
features:
  - |
    The agent probes what its machine can do: volumes in containers and in VMs,
    each image format, UEFI, secure boot and a TPM. ``nova-nested-agent check``,
    ``openstack nested host show`` and the dashboard show the result, which is
    ``features`` and ``missing_features`` in microversion 1.7. No server goes to
    a host that lacks what it needs, and a refusal names the feature.
  - |
    Containers no longer need Linux 5.19, but a kernel on which a trial mount
    works. The agent finds RHEL's QEMU, and its remedies name the packages of
    Debian, Ubuntu, Fedora or RHEL.
upgrade:
  - |
    If a host lacks an image format, nova-scheduler and nova-api read the start
    of a container image from Glance, with the caller's token. A scheduler that
    cannot reach Glance logs a warning, and leaves the refusal to the host.
  - |
    A system container starts with a soft limit of 1024 open files, whatever
    the agent's own limit is.
fixes:
  - |
    Where AppArmor confines swtpm, as on Ubuntu, the agent loads a profile for
    its own swtpm. If a VM's TPM fails to start, the error has swtpm's words.
  - |
    ``check`` and ``join`` find firewalld, and any forward chain that ends in a
    reject.
  - |
    A filesystem that a Debian 13 host makes can be checked and grown on hosts
    with an older e2fsprogs. Those that exist keep their features.
  - |
    The agent raises its limit of open files, which was too low for a full host.
  - |
    A host whose clock is a week ahead connects, and is no longer told to join
    again.
  - |
    A missing ``xz``, ``zstd`` or ``bzip2`` is no longer blamed on the image.
security:
  - |
    Any local user could hold the lock file of the agent or of a worker, and so
    keep it from starting. Only their owner can now open those files, or the log
    of an agent that runs without systemd.
