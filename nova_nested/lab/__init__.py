"""A real small cloud on one machine, for the demo and the tests."""
