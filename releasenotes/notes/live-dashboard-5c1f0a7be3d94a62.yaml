---
features:
  - |
    Every page of the dashboard follows the cloud without a reload, and says
    when the login has ended or a service does not answer. A pool has a page.
    Tables have a filter and a link to the previous page, and keep their tab.
    Projects show by name, and times name their time zone.
upgrade:
  - |
    After upgrading the Horizon plugin, copy its ``enabled`` files again, run
    ``django-admin collectstatic`` and ``django-admin compress``, and restart
    Horizon.
security:
  - |
    When two pages of the dashboard were loaded at once, a button on one could
    act on the zone of the other, and one user's filter could show to another.
fixes:
  - |
    The dashboard's Edit dialogs sent back every value that they showed, and so
    undid changes that were made while they were open. They now send only what
    was changed. An administrator's Delegate Host on a tenant's zone now puts
    the host in that zone.
