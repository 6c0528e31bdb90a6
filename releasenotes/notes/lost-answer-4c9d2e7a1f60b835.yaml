---
fixes:
  - |
    A new server that is already ``ACTIVE`` no longer ends in ``ERROR``, or loses its allocation,
    when the broker or the database fails during the last step of its build.
  - |
    A server whose rebuild fails keeps its allocation in Placement. For one that has lost it, run
    ``nova-manage placement heal_allocations``.
  - A server that its host no longer has, as after a failed rebuild, can be rebuilt.
