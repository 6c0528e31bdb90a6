---
features:
  - |
    A child's volumes go on while the API, the controller, a worker, the broker, the database or
    the agent is away. After a gateway's restart, a current agent's host dials them again by
    itself. A stalled volume shows in its server's events and its host's conditions.
  - |
    ``nova-nested-manage worker retire`` frees the volumes of a worker's machine that is off for
    good. Ceph's volumes do not need it.
upgrade:
  - |
    With the volume back end ``rbd``, install ``ceph-common`` on each worker's machine first. A
    worker does not start without it.
  - |
    Copy the systemd units again. With the old ones, volumes still stall while a worker restarts.
    Restart nova-api before the workers, and each gateway together with its worker. Volumes stall
    once more in this upgrade, until the new worker has exported them. The previous release's
    services do not start on the new schema, and its API fails its health check there, so upgrade
    the APIs straight after ``db sync``.
  - |
    A server with volumes on a host that is down can be deleted only while a worker runs, since
    the host may still write to them. Otherwise Nova answers 409.
