"""Tempest tests of zones, hosts and children, for any cloud that runs nova-nested."""
