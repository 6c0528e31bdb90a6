---
features:
  - |
    A zone's owner can name the host of a new server with ``--hint nested_host=HOST``, and move
    a server with ``openstack nested server move``. Neither needs a change to Nova's policy.
  - |
    With ``openstack nested zone set --heal``, a lost host's servers start on the zone's other
    hosts if nothing local would be lost. The others wait, and say so in their events and in the
    host's condition ``Healed``.
  - |
    A drain moves a server that has a health check alone, and waits until it is healthy.
upgrade:
  - |
    Restart nova-api and nova-scheduler with this release. Moves, healing and a drain's dry run
    use new routes of our middleware, and new checks in our request filter.
fixes:
  - |
    A drain or an evacuation now moves an affinity group to one host, and servers that
    ``same_host`` ties to a host with room for all. A server whose ``same_host`` names only
    deleted servers, or that is alone in its affinity group, can move again.
  - |
    ``host drain --dry-run`` asks the scheduler, and names each server that could not move, with
    the cause.
