"""The operator's commands, and the hooks into Nova and Neutron."""
