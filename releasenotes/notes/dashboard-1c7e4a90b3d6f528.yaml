---
features:
  - |
    Microversion 1.5 shows the used and free capacity of zones and hosts, the
    flavors that fit, their history, and what each server uses, also for
    Prometheus. The use of servers needs a new agent.
  - |
    A create that finds no host in a zone says why, in the server's fault.
  - |
    The extra ``dashboard`` is a Horizon plugin, and the extra ``ansible`` brings
    the collection ``nova_nested.cloud``.
  - |
    Every call of the Python client takes an ID. It has ``ignore_missing``,
    ``wait_for_status``, ``wait_for_delete``, ``apply_zones`` and
    ``create_prepaid_flavors``.
  - |
    ``nova-nested-manage cell create`` gives delegated hosts a cell that
    ordinary scheduling does not read.
upgrade:
  - |
    Run ``nova-nested-manage db sync``, and restart nova-api, nova-scheduler and
    Neutron with the new package. Until then heartbeats and polls cost what they
    did. The history starts empty.
other:
  - |
    A worker sends its hosts' heartbeats in one call, asks Neutron only for what
    has changed, and does little for a host that returns unchanged.
