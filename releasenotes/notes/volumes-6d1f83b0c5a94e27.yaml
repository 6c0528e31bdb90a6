---
features:
  - >
    Children take Cinder volumes, and boot from them, once the operator names a back end in
    ``[volume] backends``. The host gets no storage credential. A container has a volume as a mount.
  - Flavors may have ephemeral disks and swap.
  - Pools boot parents from volumes, by ``--boot-from-volume`` and API version 1.2.
upgrade:
  - Run ``nova-nested-manage db sync``, and copy the worker's unit again.
  - >
    A child with volumes waits for them while its worker or gateway is down. Hosts need this release's
    agent for volumes, and a running VM needs a hard reboot after that.
fixes:
  - A zone stays usable when the broker loses the message that tells a scheduler of a change to it.
