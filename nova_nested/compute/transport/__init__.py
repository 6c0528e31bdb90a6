"""The link to a host, and streams."""
