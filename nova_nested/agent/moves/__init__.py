"""Sending and receiving disks and running VMs. The worker decides where one runs."""
