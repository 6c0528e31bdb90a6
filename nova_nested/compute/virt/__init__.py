"""The virt driver: servers, images, disks and consoles."""
