"""PCI devices and virtual functions, which VMs get by vfio."""
