---
features:
  - |
    Two hosts of a zone that can reach each other at TCP port 8798, in either
    direction, exchange moved disks and live migrations directly, under TLS.
    Otherwise those go through the gateway as before.
  - |
    A moved disk, an image or a snapshot whose stream is cut resumes where it
    stopped.
  - |
    A resize on the same host copies no disk.
upgrade:
  - |
    Direct moves, resumed transfers and resizes without a copy need the new
    agent. Upgrade every worker before any agent, since an older worker refuses
    the new agent's report.
  - |
    After a resize on the same host, a revert keeps what a container has written
    since, and what any server has written to an ephemeral disk. It is refused
    if a container's files no longer fit its old disk. To be able to go back to
    the earlier files, take a snapshot before the resize. A VM's root disk goes
    back as before, and so does any disk after a move to another host.
security:
  - |
    An agent listens on TCP port 8798 while a move waits for its other host, and
    the two hosts learn each other's addresses. The port sends nothing to a
    caller who lacks the secret of that one stream.
