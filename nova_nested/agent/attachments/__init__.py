"""The ways to put a server's port on its network."""
