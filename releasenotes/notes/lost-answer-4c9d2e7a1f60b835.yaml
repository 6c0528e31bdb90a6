---
fixes:
  - |
    A new server that is already ``ACTIVE`` no longer ends in ``ERROR``, or loses its allocation,
    when the broker or the database fails during the last step of its build.
