"""Makes Nova and Placement match the records."""
