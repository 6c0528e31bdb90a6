---
features:
  - >
    A container's restart policy, and a ``reboot`` from inside, go on while the host's agent is not running.
    A restart that finds a volume away is tried again until the volume answers.
upgrade:
  - >
    Upgrade the agents, and reboot each container. Until then its ``sync`` still waits for its neighbours' volumes.
  - >
    The host now holds a container's one seccomp listener. A container engine inside it that intercepts system calls,
    such as Incus with ``security.syscalls.intercept``, has to do without that or run in a VM.
fixes:
  - >
    A stalled volume no longer hangs ``sync`` in the host's other containers, or their starts and snapshots,
    and no longer holds up the delete of its own server.
  - >
    Stopping a container whose volume was disconnected dropped its unwritten data after 8 seconds, without a word. The stop now
    waits for the volume, and says so in its event. A hard reboot or a delete gives the data up.
