---
prelude: >
  nova-nested lets a project delegate its own servers back to Nova as an availability zone, and run
  containers and VMs on them. It needs Nova 34 and Python 3.11.
features:
  - Zones are private, shared with members, or open to the whole cloud, and they nest.
  - Children have Neutron ports, by trunk, address pair or bridge, with security groups.
  - Children can be paused, suspended, rescued, snapshotted, shelved, resized, moved and evacuated.
  - Pools boot, join, scale, replace and heal hosts.
  - One worker process serves many hosts, and every service can run as several copies.
issues:
  - Volumes, live migration and device passthrough are not supported.
