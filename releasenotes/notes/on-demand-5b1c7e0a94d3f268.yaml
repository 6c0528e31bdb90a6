---
features:
  - |
    A pool with bounds starts hosts on demand. A create that fits no running host stays in
    ``BUILD`` while a parent boots, and a pool may have ``--min 0``. ``--headroom`` keeps room free,
    ``--idle-minutes`` says when an empty host goes, and ``--consolidate`` which moves may empty
    one. The API has these since microversion 1.7, with the pool's ``waiting_count``.
upgrade:
  - |
    Each pool with bounds registers up to 40 standby hosts (``[pool] standby_hosts``), which show
    as compute services in Nova and as providers in Placement. A create that such a pool used to
    refuse now waits for a new host, up to ``--max``. Keep to the manual's order of upgrade,
    with nova-scheduler before the controller: an older scheduler would not rank them last.
  - |
    A pool with bounds no longer stops a server to save a host. It removes empty hosts, and those
    whose servers can move live. To have containers moved as before, run
    ``openstack nested pool set POOL --consolidate cold``. A smaller ``--size`` or a new flavor
    still drains hosts whatever runs there, and now takes the host that costs least to empty.
  - |
    With ``[join] project_gateway_urls``, set ``[compute] gateway_url`` on each worker. Without
    it, pools start no hosts on demand.
