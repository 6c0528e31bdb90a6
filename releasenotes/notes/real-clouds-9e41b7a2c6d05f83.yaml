---
features:
  - OpenStack 2026.1 (Nova 33) is supported beside 2026.2, each under its upper constraints.
  - >
    ``nova-nested-status upgrade check`` tries the roles, the endpoints and the broker. The new
    ``health check`` also sees that the hooks and the services are running.
  - Delegated hosts are disabled while a scheduler runs without our filters.
  - A host that shuts down first shuts its servers down, and starts them though their networks come late.
  - The agent repairs rules and routes that another program removes, and works through a SOCKS proxy.
  - The join script knows dnf, and a pool shows why a join failed.
upgrade:
  - >
    The package no longer requires openstacksdk, osc-lib and PyYAML, which the ``openstack`` command brings.
    A program that uses ``nova_nested.client`` without that command needs the extra ``client``.
  - >
    Upgrade the package for all schedulers, and restart them together. Once one has the new filters, hosts are
    disabled while another has the old.
  - >
    An upgraded agent adds ``nova-nested-servers.service`` as it starts, and moves the proxy out of its unit.
    A container gets its systemd scope at its next start.
  - Neutron no longer lists a QoS rule type as unsupported by all drivers, since ours takes every type.
fixes:
  - A host that was taken out of its zone's aggregate is put back though it has servers.
  - Neutron allows changes of QoS on networks that have children.
  - >
    The services work with ``use_queue_manager``, with only public endpoints, with Ironic's default policy,
    with ``limit_tenants_to_placement_aggregate``, and with a ``log_dir`` in Nova's file that they cannot write.
security:
  - Any user of a host could read its proxy's password with ``systemctl show``. Change that password.
  - After ``nft flush ruleset`` on a host, its servers' security groups stayed open.
