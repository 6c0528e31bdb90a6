---
fixes:
  - |
    A shelved container that holds about three times its flavor's disk no longer comes back with a
    damaged filesystem. Only a container made by the first release can hold that much. Upgrade the
    agent before unshelving one.
