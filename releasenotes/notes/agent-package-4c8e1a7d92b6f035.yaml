---
features:
  - |
    The agent comes as one package with its own Python: an archive, a .deb and an .rpm, for x86_64
    and aarch64. ``nova-nested-manage agent build`` builds it, and the gateway serves it.
  - |
    ``host delegate``, ``host token issue`` and the dashboard show one command that installs the
    agent and joins. It checks what it downloads, prints its progress, and installs what volumes,
    VMs and every image format need. Microversion 1.7 adds ``agent_download`` for it.
  - The version comes from git, so ``agent_version`` tells agents apart and pip sees an upgrade.
upgrade:
  - |
    Run ``nova-nested-manage agent build``, and give every API, controller and gateway the files
    in its ``package_dir``. Pools, the dashboard and the new client no longer install
    ``[join] agent_package``, so until then only machines that have the agent can join.
    ``nova-nested-status upgrade check`` warns of that.
  - |
    ``tools/bundle`` is gone. For a machine that reaches no index, use the join command with
    ``--skip-packages``, or the .deb or the .rpm.
deprecations:
  - |
    ``[join] agent_package`` serves only clients of earlier releases.
