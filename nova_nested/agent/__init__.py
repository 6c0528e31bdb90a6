"""Runs containers and VMs on a delegated host."""
