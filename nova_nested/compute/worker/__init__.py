"""The worker's leases, and its session with each host."""
