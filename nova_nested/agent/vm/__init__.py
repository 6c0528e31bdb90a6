"""VMs, under QEMU."""
