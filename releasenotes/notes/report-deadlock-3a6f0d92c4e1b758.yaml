---
fixes:
  - |
    On Python 3.11, a service no longer risks a deadlock when ``SIGUSR2`` asks it for a report.
