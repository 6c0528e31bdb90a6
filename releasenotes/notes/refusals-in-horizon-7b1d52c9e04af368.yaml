---
fixes:
  - |
    Nova's API refuses a resize, a migration, an unshelve or a rebuild of a child
    that is bound to fail, with 400 or 409, where it used to answer 202. One that
    fails later has its reason in its events.
  - |
    The log and the consoles of a server whose host is down say so at once.
  - |
    Horizon's own pages of instances give the reasons for our refusals, mark a
    parent as a host, and show a container's console.
  - |
    The dashboard and the health check use the public endpoint of
    ``nested-compute`` if the catalog lacks the one that their settings name.
upgrade:
  - |
    Copy the dashboard's ``enabled`` files and ``_90_nested.py`` to Horizon again.
