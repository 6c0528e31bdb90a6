---
features:
  - |
    A container finds the servers of its project on its networks by name, also while its host has
    no connection to the cloud. The names are those of Neutron's DNS, or the servers' hostnames
    where that is off. ``extra_hosts`` in ``#container-config`` adds others.
  - |
    ``ports`` in ``#container-config`` opens a container's TCP and UDP ports on its host's own
    addresses. The scheduler avoids hosts where a port is taken. Other projects' servers may
    publish only on a host with ``openstack nested host set --members-may-publish``, which is
    ``members_may_publish`` in microversion 1.7.
upgrade:
  - |
    Once a host's agent is upgraded, it adds lines that end with ``# nova-nested`` to
    ``/etc/hosts`` of its containers, also of systems and of those that are running. They go before
    DNS. To keep a container's file as it is, add the line ``# nova-nested: off`` to it.
  - |
    A container's user data that has only keys of ``#container-config``, and lacks that line, is
    refused. That now includes ``volumes``, ``ports``, ``extra_hosts`` and ``healthcheck``. If your
    own program reads such data, start it with a line such as ``#!app``.
security:
  - |
    A host now learns the names and addresses of the servers that share both a project and a
    network with one of its own servers. The cloud learns on which ports the host's own programs
    listen.
