"""Zones, hosts, join tokens and leases, as frozen records over SQL."""
