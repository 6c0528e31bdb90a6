"""The openstack nested commands."""
