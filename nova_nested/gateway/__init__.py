"""Faces the hosts. Holds no cloud credential."""
