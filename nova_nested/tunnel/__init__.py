"""The tunnel service: holds children's ports on a machine of Neutron's, for hosts anywhere."""
