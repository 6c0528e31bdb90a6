---
features:
  - >
    VMs honour their image's and flavor's UEFI, secure boot, machine type, device models, CPU topology,
    TPM and quotas. They boot ISO images, use the guest agent, and have a graphical console.
  - >
    VMs migrate live within a zone, with local disks and volumes, on the attachments ``bridge`` and
    ``address-pair``. Drains do so where they can, and ``host drain --dry-run`` names the servers that
    would be stopped.
  - A zone can name a CPU model, by ``--cpu-model`` and API version 1.3.
upgrade:
  - Run ``nova-nested-manage db sync``, and restart Neutron, nova-api and nova-scheduler.
  - >
    Hosts need this release's agent for all this, ``ovmf`` for UEFI and ``swtpm`` for a TPM. A running VM
    needs a hard reboot before it has a display or can migrate live.
  - The worker listens for Nova's noVNC proxy, unless ``[vnc] enabled`` is false.
fixes:
  - >
    A VM whose image or flavor asks for hardware that no delegated host has is refused with the reason,
    and no longer built without it.
  - A container image with ACLs in tar's own form no longer comes out empty at times.
