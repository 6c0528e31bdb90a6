"""The project's delegated hosts."""
