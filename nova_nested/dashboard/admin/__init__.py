"""Every project's hosts, zones and quotas."""
