---
features:
  - |
    ``openstack nested server logs`` prints and follows a server's log, with times and with text
    outside ASCII. ``openstack nested server cp`` copies files and folders to and from a running
    container. Their policies, ``nested:server:logs`` and ``nested:server:files``, follow
    ``nested:server:exec`` by default.
upgrade:
  - |
    Both commands need a current agent, and a server has the new log from its next start. That log
    takes up to 10 MiB of the host's disk for each server.
