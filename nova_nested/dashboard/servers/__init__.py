"""The instances on delegated hosts."""
