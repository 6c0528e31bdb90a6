---
features:
  - |
    The Ansible collection has the modules ``server_update``, ``server_move``,
    ``server_copy``, ``server_info``, ``backup_schedule``, ``backup``,
    ``backup_restore`` and ``backup_info``. ``zone`` takes ``heal``, and
    ``host`` takes ``members_may_publish``.
  - |
    The dashboard has the panels Instances and Backups. They show an instance's
    health, settings, last update and log, and update, move, back up and restore
    it. Drain Host names the instances that it could not move. An instance in a
    zone's or a host's table now links to its page in the new panel.
upgrade:
  - |
    The Horizon plugin has two more ``enabled`` files, and a changed one. Copy
    them again, and restart Horizon. To show a log, Horizon's machine must reach
    the gateway's port.
