"""What containers and VMs have in common: a runtime's interface, consoles and exec."""
