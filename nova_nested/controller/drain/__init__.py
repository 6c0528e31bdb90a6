"""Getting servers off a host: drains and evacuations."""
