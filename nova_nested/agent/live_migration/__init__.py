"""Sending and receiving running VMs. The worker alone decides on which host one runs."""
