---
fixes:
  - |
    A host can no longer be reclaimed while a revert is taking a server back to it, which left
    that server in ``ERROR`` on a host that the cloud no longer served.
