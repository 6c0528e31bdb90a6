"""The files that switch the panels on, for Horizon's `local/enabled`."""
