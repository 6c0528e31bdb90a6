---
features:
  - >
    User data that starts with ``#container-config`` sets a container's environment, command, user and
    restart policy. The console log and the server's events show its exit status.
  - >
    ``openstack nested server exec`` runs a command in a container, by API version 1.1 and the policy
    ``nested:server:exec``. The agent has ``servers`` and ``exec``.
  - "``openstack nested image import`` copies an image from a registry to Glance."
  - A system container reboots from inside, uses the host's lxcfs, and runs Docker with overlay2.
  - Archives of several platforms, a compressed ``docker save``, and exports of LXD and Incus are taken.
upgrade:
  - >
    The API now calls the workers through the broker, and the gateway takes streams from users, who have
    no certificate. Upgrade workers and gateways before the API.
  - >
    A new container takes 262144 IDs. A host whose ``first_id`` is above the default has room for fewer
    than 4096 of them.
  - A host fetches each container image once more after its agent is upgraded.
fixes:
  - An application gets its ``STOPSIGNAL``, or ``SIGTERM``, whichever signals it catches.
  - >
    An application has ``/etc/hosts``, and any of its users can bind low ports. A dangling
    ``/etc/resolv.conf`` no longer costs a container its name servers.
  - An image for another architecture gives a fault, and a long fault keeps its advice.
