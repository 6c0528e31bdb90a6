"""Programs, mounts, processes and cgroups of the machine."""
