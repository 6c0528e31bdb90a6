"""Sending disks and running VMs, and receiving the VMs. The worker decides where one runs."""
