---
features:
  - |
    A host can hand its GPUs and other devices to its servers: to containers by the Container Device
    Interface or as plain nodes, and to VMs by vfio. ``nova-nested-agent devices`` lists what could be
    offered, and ``agent.conf`` names what is. Nothing is offered by default.
  - |
    A server asks for a device with its flavor, such as by ``resources:PGPU=1``, and names the zone.
    ``openstack nested flavor create --device`` makes such flavors. A server with a device cannot be
    migrated live or suspended, so a drain moves it cold.
  - |
    From microversion 1.7, hosts and zones have ``devices``, which the commands and the dashboard show.
    The metrics ``nested_host_*_devices`` count them. The conditions ``HasItsDevices`` and
    ``OffersItsDevices`` tell of a device that has vanished, and of an offer that is not used in full.
upgrade:
  - |
    Devices need the new agent on their host, and the new package beside nova-api and nova-scheduler.
    Upgrade every worker before a host offers one.
  - |
    The resource classes and traits that start with ``CUSTOM_NESTED_DEVICE_`` are nova-nested's. The
    controller deletes those that no host offers, which Placement's default policy allows its service user.
