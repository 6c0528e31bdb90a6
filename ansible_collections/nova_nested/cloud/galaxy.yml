namespace: nova_nested
name: cloud
version: 0.1.0
readme: README.md
authors: [The nova-nested developers]
description: Zones, hosts, pools, servers and backups of nova-nested
license: [Apache-2.0]
tags: [cloud, openstack]
