---
prelude: >
  This release adds what it takes to run a service on a zone: updates with rollback, health checks,
  backups, names, published ports and healing. The agent comes as one package that upgrades itself.
  Volumes and tunnels keep working while the control plane is down. Operators and hosts' owners
  both have steps to take, so read "Coming from 0.1.0" on the manual's page "Upgrade nova-nested"
  first.
features:
  - |
    ``openstack nested server update`` gives a container another image or other settings, and rolls
    back if the new version does not become healthy. The container keeps its ID, ports, volumes and
    local data. ``openstack server rebuild --preserve-ephemeral`` does the same.
  - |
    Hosts run containers' health checks, and restart an unhealthy container by its restart policy.
    Restart policies keep working while the agent is not running.
  - |
    ``openstack nested backup`` backs up a server's disks and volumes at one instant, once or on a
    schedule, and restores them to a new server.
  - |
    ``openstack nested server`` has the new commands ``show``, ``logs``, ``cp`` and ``move``.
    ``exec --user`` takes names.
  - |
    A container finds its project's servers by name. ``ports`` in ``#container-config`` publishes
    its ports on the host's addresses. Containers can use high user IDs, as OpenShift's images do.
  - |
    A zone's owner can name a new server's host with ``--hint nested_host=HOST``, pin a server, and
    rebalance the zone. With ``zone set --heal``, a lost host's servers start on other hosts if no
    local data would be lost.
  - |
    A pool with bounds starts hosts on demand, and can shrink to no hosts. See ``--headroom``,
    ``--idle-minutes`` and ``--consolidate``.
  - |
    A host can give its GPUs and other devices to containers and VMs. It offers none by default.
  - |
    One command installs the agent, with its own Python, and joins the machine. The agent upgrades
    itself in place, also at the cloud's request if the machine's owner allows that.
  - |
    The agent probes what its machine can do, and the scheduler sends no server to a host that lacks
    a feature which the server needs. Containers no longer need Linux 5.19.
  - |
    Tunnelled servers of one zone talk to each other directly, also while the site's internet
    connection is down. Moves go straight from host to host where they can, a transfer that is cut
    resumes, and a resize on the same host copies no disk.
  - |
    Volumes and tunnels keep working while the API, the controller, a worker, RabbitMQ, the database
    or the agent is down. Both work through SOCKS and TLS proxies. A stall shows in the server's
    events and in the host's conditions.
  - |
    Cinder's front-end QoS is enforced. Hosts with ``bridge`` or ``address-pair`` enforce Neutron's
    QoS limits and DSCP marks. ``address-pair`` routes a server's own allowed address pairs.
  - |
    There are modules for OpenTofu and Terraform, an example of a Kubernetes cluster, and Ansible
    modules for servers and backups. The dashboard has the panels Instances and Backups, and its
    pages follow the cloud without a reload.
  - |
    The API has the microversions 1.6 and 1.7. Every list command takes ``--limit`` and
    ``--marker``.
