---
features:
  - |
    In microversion 1.6, a host shows the ``key_fingerprint`` of its machine, and an approval can name
    it. A host that is being evacuated is ``EVACUATING``.
upgrade:
  - |
    The quotas ``zone_vcpus``, ``zone_memory_mb`` and ``zone_disk_gb`` now bound what a zone offers after
    reserves and allocation ratios. If you have set one, multiply it by the ratio that you mean to allow:
    the default ratio of vCPUs is 4. Servers beyond a quota run on.
  - |
    With an upgraded agent, a host that has a trunk and cannot make VLANs shows ``NoVlans`` and takes
    no new servers. A new host without VLANs gets another attachment.
  - |
    Unless ``[service_auth] timeout`` is set, the API waits 20 seconds for another service and 5 for
    Placement, in place of 60.
fixes:
  - |
    Conditions and refusals give advice for the state that a host is in, which works in the dashboard
    too. They name a quota that is the cause, and the service that refused or did not answer.
  - |
    An evacuation no longer reports a server that it has just rebuilt as having failed to move.
  - |
    The history says that a reclaim was forced, and names the servers that it deletes.
  - |
    A client that polled ``nova-nested-api`` every two seconds could find its connection closed in the
    middle of a request.
