---
security:
  - |
    The root of a container could mount its ``/config-drive`` again for writing, and fill the disk of
    its host from there. The kernel now refuses that. Upgrade the agent, and reboot the containers of
    projects that you do not trust.
