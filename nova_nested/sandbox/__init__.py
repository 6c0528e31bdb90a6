"""Every decision on what a host is told, and on what of its answers is believed."""
