"""The project's pools."""
