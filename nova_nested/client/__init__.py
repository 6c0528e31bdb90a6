"""openstacksdk resources, and the openstack command's plugin."""
