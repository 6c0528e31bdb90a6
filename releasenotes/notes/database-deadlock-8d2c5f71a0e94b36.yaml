---
upgrade:
  - >
    The services use the isolation level ``READ COMMITTED`` in their own database. If MySQL or MariaDB
    keeps a binary log, its format must be ``ROW`` or ``MIXED``.
fixes:
  - >
    On MySQL or MariaDB, two workers that started at the same moment could deadlock, and one then
    stopped. So could two requests that each made a join token.
