"""The cloud's half of each attachment: what Neutron has to be told about a child's port."""
