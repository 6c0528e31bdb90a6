"""A picture of zones, hosts and servers."""
