---
features:
  - |
    ``nova-nested-agent upgrade`` upgrades the agent in place, and ``openstack nested host upgrade``
    does so from the cloud, for one host or for a zone's hosts one at a time. Servers run on, and an
    agent that does not connect within a minute is rolled back. The cloud can upgrade only a pool's
    parents and machines that joined with ``--allow-upgrades``.
upgrade:
  - |
    Run ``nova-nested-manage db sync``: each host gains a column for its upgrade.
  - |
    An agent that pip has installed cannot upgrade itself. ``openstack nested host upgrade HOST``
    shows the command to run once on its machine. Its servers run on.
