"""The configuration of every service."""

import grp
import json
import pwd
import sys
import urllib.parse
from collections.abc import Mapping
from pathlib import Path

from nova_nested.cmd import hooks
from nova_nested.lab import (
    cells,
    ceph,
    hardened,
    layout,
    ml2_ovs,
    ovn,
    redundancy,
    settings,
    tunnels,
)
from nova_nested.lab.layout import Lab

Sections = Mapping[str, Mapping[str, object]]

_STOCK = Path(sys.prefix, "etc")
_GATEWAY_USER = "nobody"
_IRONIC_INTERFACES = (
    *("bios", "boot", "console", "deploy", "firmware", "inspect", "management", "power"),
    *("raid", "rescue", "vendor"),
)
_FILTERS = (
    # Nova's defaults, less ImagePropertiesFilter: the fake compute node is to take any image.
    "ComputeFilter,ComputeCapabilitiesFilter,ServerGroupAntiAffinityFilter,"
    "ServerGroupAffinityFilter,SameHostFilter,DifferentHostFilter"
)


def database_url(lab: Lab, name: str) -> str:
    path = urllib.parse.quote(str(lab.data / f"{name}.sqlite"))
    plugin = "" if name == "nova-nested" else "&plugin=nested_lab_sqlite"
    return f"sqlite:///{path}?timeout=60{plugin}"


def write_all(lab: Lab, wanted: settings.Settings) -> None:
    writer = _Writer(lab, wanted)
    files = {
        **writer.broker(),
        **writer.clients(),
        "api-paste.ini": (_STOCK / "nova" / "api-paste.ini").read_text(),
        "glance-api-paste.ini": (_STOCK / "glance" / "glance-api-paste.ini").read_text(),
        "glance-policy.yaml": "{}\n",
        "neutron-policy.yaml": "{}\n",
        "vendordata.json": json.dumps({"operator_secret": writer.passwords["vendordata"]}),
    }
    ours = {} if wanted.bare else writer.ours()
    files |= redundancy.files() if wanted.redundant else {}
    files |= tunnels.files(lab)
    files |= hardened.files(lab) if wanted.hardened else {}
    stock = writer.stock()
    if wanted.ovs:
        neutron = stock["neutron.conf"]
        stock["neutron.conf"] = {**neutron, "DEFAULT": {**neutron["DEFAULT"], **ml2_ovs.SERVER}}
        stock["plugins/ml2/ml2_conf.ini"] = ml2_ovs.ML2
        stock["neutron-agents.conf"] = ml2_ovs.agents_file(lab)
        files["dnsmasq.conf"] = ml2_ovs.DNSMASQ
    for name, sections in {**stock, **writer.nova(), **writer.cinder(), **ours}.items():
        files[name] = _ini(sections)
    for name, content in files.items():
        (lab.etc / name).parent.mkdir(parents=True, exist_ok=True)
        (lab.etc / name).write_text(content)
    if not wanted.bare:
        ml2 = lab.etc / "plugins/ml2/ml2_conf.ini"
        hooks.enable(lab.etc / "nova.conf", lab.etc / "api-paste.ini", ml2)


class _Writer:
    def __init__(self, lab: Lab, wanted: settings.Settings) -> None:
        self.lab, self.wanted = lab, wanted
        self.passwords = settings.passwords(lab)
        self.transport = f"rabbit://lab:{self.passwords['broker']}@127.0.0.1:{layout.BROKER_PORT}/"
        self.identity = layout.url("identity", wanted.hardened)
        self.trust = {"cafile": str(hardened.authority_file(lab))} if wanted.hardened else {}
        self.user = {
            "auth_type": "password",
            **self._credentials("service", "service"),
            **self.trust,
        }
        self.client = {**self.user, "region_name": layout.REGION}
        self.base: Sections = {
            "keystone_authtoken": {
                **self.user,
                "www_authenticate_uri": self.identity,
                **({"memcached_servers": hardened.MEMCACHED} if wanted.hardened else {}),
            },
            "oslo_messaging_rabbit": hardened.broker_options(lab) if wanted.hardened else {},
            "oslo_concurrency": {"lock_path": lab.run / "locks"},
        }

    def broker(self) -> dict[str, str]:
        plain = f"listeners.tcp.1 = 127.0.0.1:{layout.BROKER_PORT}\n"
        listener = hardened.broker_listener(self.lab) if self.wanted.hardened else plain
        hosts, anything = ("/", cells.NAME), dict.fromkeys(("configure", "write", "read"), ".*")
        definitions = {
            "users": [{"name": "lab", "password": self.passwords["broker"], "tags": ""}],
            "vhosts": [{"name": each} for each in hosts],
            "permissions": [{"user": "lab", "vhost": each, **anything} for each in hosts],
        }
        return {
            "rabbitmq.plugins": "[].\n",
            "rabbitmq.json": json.dumps(definitions),
            "rabbitmq.conf": f"{listener}distribution.listener.interface = 127.0.0.1\n"
            f"load_definitions = {self.lab.etc / 'rabbitmq.json'}\n",
        }

    def clients(self) -> dict[str, str]:
        clouds = {
            name: {"auth": self._credentials(name, name), "region_name": layout.REGION}
            | {"cacert": self.trust.get("cafile")}
            for name in layout.PROJECTS
        }
        return {"clouds.yaml": json.dumps({"clouds": clouds}, indent=2)}

    def stock(self) -> dict[str, Sections]:
        # It makes every port dearer, so the usual lab goes without.
        lab, qos = self.lab, ",qos" * self.wanted.hardened
        return {
            "keystone.conf": {
                "database": self._database("keystone"),
                "cache": {"enabled": True, "backend": "oslo_cache.dict"},
                "identity": {"password_hash_rounds": 4},
                "token": {"expiration": 86400},
                **{
                    section: {"key_repository": lab.data / "keys"}
                    for section in ("fernet_tokens", "fernet_receipts")
                },
                "credential": {"key_repository": lab.data / "credential-keys"},
            },
            "placement.conf": {**self.base, "placement_database": self._database("placement")},
            "glance-api.conf": {
                **self.base,
                "DEFAULT": {"enabled_backends": "file:file", "enabled_import_methods": "[]"},
                "database": self._database("glance"),
                "glance_store": {"default_backend": "file"},
                "file": {"filesystem_store_datadir": lab.run / "glance" / "images"},
                **{
                    f"os_glance_{use}_store": {"filesystem_store_datadir": lab.run / "glance" / use}
                    for use in ("staging", "tasks")
                },
                # The tests upload broken images, to see what becomes of them further on.
                "image_format": {"require_image_format_match": False},
                "oslo_policy": {"policy_file": lab.etc / "glance-policy.yaml"},
                "paste_deploy": {
                    "flavor": "keystone",
                    "config_file": lab.etc / "glance-api-paste.ini",
                },
            },
            "neutron.conf": {
                **self.base,
                "DEFAULT": {
                    "core_plugin": "ml2",
                    "dns_domain": f"{layout.DNS_DOMAIN}.",
                    "api_paste_config": _STOCK / "neutron" / "api-paste.ini",
                    "transport_url": self.transport,
                    "state_path": lab.run,
                    "dhcp_agent_notification": False,
                    "service_plugins": f"ovn-router,trunk{qos}",
                    "notify_nova_on_port_status_changes": False,
                    "rpc_workers": 0,
                },
                "database": self._database("neutron"),
                "oslo_policy": {"policy_file": lab.etc / "neutron-policy.yaml"},
                "nova": {**self.client, "endpoint_type": "public"},
                "quotas": {"quota_driver": "neutron.db.quota.driver_null.DbQuotaDriverNull"},
            },
            "plugins/ml2/ml2_conf.ini": {
                "ml2": {
                    "type_drivers": "flat,geneve",
                    "project_network_types": "geneve",
                    "mechanism_drivers": "ovn",
                    "extension_drivers": f"port_security,dns{qos}",
                },
                "ml2_type_geneve": {"vni_ranges": "1:500", "max_header_size": 38},
                "ovn": {
                    "ovn_nb_connection": ovn.NORTH,
                    "ovn_sb_connection": ovn.SOUTH,
                    "ovn_metadata_enabled": False,
                },
            },
            "ironic.conf": {
                **self.base,
                "DEFAULT": {
                    "enabled_hardware_types": "fake-hardware",
                    **{
                        f"enabled_{interface}_interfaces": "fake"
                        for interface in _IRONIC_INTERFACES
                    },
                    "enabled_network_interfaces": "noop",
                    "enabled_storage_interfaces": "noop",
                    "rbac_service_role_elevated_access": True,
                    "rpc_transport": "none",
                    "my_ip": "127.0.0.1",
                    "state_path": lab.run,
                },
                "api": {"host_ip": "127.0.0.1", "api_workers": 1},
                "conductor": {"automated_clean": False},
                "database": self._database("ironic"),
                "dhcp": {"dhcp_provider": "none"},
                "glance": self.client,
                "nova": {"send_power_notifications": False},
                "service_catalog": self.client,
            },
        }

    def nova(self) -> dict[str, Sections]:
        lab = self.lab
        compute: Sections = {
            **self.base,
            "DEFAULT": {
                "transport_url": self.transport,
                "my_ip": "127.0.0.1",
                "state_path": lab.run,
                "instances_path": lab.run,
                "reserved_host_memory_mb": 0,
                "allow_resize_to_same_host": True,
                # Whatever waits for a message that a crash has lost, waits this long.
                "rpc_response_timeout": 15 if self.wanted.redundant else 60,
            },
            "api": {"vendordata_jsonfile_path": lab.etc / "vendordata.json"},
            "glance": self.trust,
            "cinder": {**self.client, "catalog_info": "block-storage::publicURL"},
            "keystone": self.trust,
            "neutron": self.client,
            "placement": self.client,
            "service_user": {**self.user, "send_service_user_token": True},
            "vnc": {"enabled": True, "novncproxy_host": "127.0.0.1"},
            "serial_console": {"enabled": True, "serialproxy_host": "127.0.0.1"},
        }
        system_reader = {k: v for k, v in self.user.items() if not k.startswith("project")}
        own_broker = {"DEFAULT": {"transport_url": self.transport + cells.NAME}}
        return {
            "nova-cpu.conf": compute,
            cells.FILE: {**own_broker, "database": self._database(cells.DATABASE)},
            # No scheduler listens on that broker.
            "nova-cpu-cell.conf": {
                **own_broker,
                "filter_scheduler": {"track_instance_changes": False},
            },
            "nova.conf": {
                **compute,
                # Nova 33's scheduler and conductor sleep for this long before they stop.
                "DEFAULT": {**compute["DEFAULT"], "manager_shutdown_timeout": 0},
                "api_database": self._database("nova-api"),
                "database": self._database("nova-cell1"),
                "conductor": {"workers": 1},
                "scheduler": {"workers": 1},
                "filter_scheduler": {"enabled_filters": _FILTERS},
                "quota": {"driver": "nova.quota.UnifiedLimitsDriver"},
                "oslo_limit": {
                    **system_reader,
                    "system_scope": "all",
                    "endpoint_service_type": "compute",
                    "endpoint_region_name": layout.REGION,
                },
                "wsgi": {"api_paste_config": lab.etc / "api-paste.ini"},
            },
            f"{layout.FAKE_COMPUTE}.conf": {
                "DEFAULT": {"host": layout.FAKE_COMPUTE, "compute_driver": "fake.MediumFakeDriver"},
            },
            f"{layout.METAL_COMPUTE}.conf": {
                "DEFAULT": {
                    "host": layout.METAL_COMPUTE,
                    "compute_driver": "ironic.IronicDriver",
                    "update_resources_interval": 10,
                    "periodic_fuzzy_delay": 0,
                },
                "ironic": {**self.client, "api_retry_interval": 1},
            },
        }

    def cinder(self) -> dict[str, Sections]:
        lab = self.lab
        sections: Sections = {
            **self.base,
            "DEFAULT": {
                "transport_url": self.transport,
                "api_paste_config": _STOCK / "cinder" / "api-paste.ini",
                "resource_query_filters_file": _STOCK / "cinder" / "resource_filters.json",
                "state_path": lab.run,
                "my_ip": "127.0.0.1",
                "enabled_backends": "ceph",
                "glance_catalog_info": "image::publicURL",
                "glance_ca_certificates_file": self.trust.get("cafile", ""),
                "image_conversion_dir": lab.run,
                # Tempest names one zone for both servers and volumes.
                "allow_availability_zone_fallback": True,
                "quota_volumes": 100,
                "scheduler_driver_init_wait_time": 2,
            },
            "database": self._database("cinder"),
            # It is root already, and sudo would not find the lab's programs.
            "cinder_sys_admin": {"helper_command": "privsep-helper"},
            "nova": self.client,
            "service_user": {**self.user, "send_service_user_token": True},
            "ceph": {
                "volume_driver": "cinder.volume.drivers.rbd.RBDDriver",
                "rbd_ceph_conf": ceph.config_dir(lab) / "ceph.conf",
                "rbd_pool": ceph.POOL,
                "rbd_user": ceph.USER,
            },
        }
        return {"cinder.conf": sections} if self.wanted.volumes else {}

    def ours(self) -> dict[str, Sections]:
        pki, redundant = self.lab.data / "pki", self.wanted.redundant
        # An emulated host is slow to answer, and its work slows the whole machine.
        patient = {"quiet_after": 15, "cut_after": 30} if self.wanted.nested else {}
        database = redundancy.database_url() if redundant else database_url(self.lab, "nova-nested")
        volumes = {
            "backends": "rbd",
            "barred_types": "barred",
            "ceph_config_dir": ceph.config_dir(self.lab),
            "check_interval": 5,
        }
        novas = ["nova-cpu.conf", *["nova-cpu-cell.conf"] * self.wanted.cells]
        group = grp.getgrgid(pwd.getpwnam(_GATEWAY_USER).pw_gid).gr_name
        return {
            "nova-nested.conf": {
                **self.base,
                "DEFAULT": {"transport_url": self.transport},
                "api": {"workers": 1},
                "compute": {
                    "nova_config_files": ",".join(str(self.lab.etc / each) for each in novas),
                    "socket_group": group,
                    # SQLite lets a writer wait for long while others keep coming.
                    **({} if redundant else {"lease_lifetime": 60}),
                    "monitor_port": layout.MONITOR_PORTS["compute"],
                },
                "controller": {
                    "resync_interval": 10,
                    "monitor_port": layout.MONITOR_PORTS["controller"],
                },
                "database": {"connection": database, "sqlite_synchronous": False},
                "join": {
                    "gateway_url": f"wss://{layout.GATEWAY_ADDRESS}:{layout.GATEWAY_PORT}",
                    "package_dir": layout.SERVED_PACKAGES,
                },
                "network": {
                    "open_physical_networks": layout.PHYSICAL_NETWORK,
                    "poll_interval": 3,
                    "fallback_name_servers": layout.NAME_SERVER,
                },
                "oslo_messaging_notifications": {"driver": "messagingv2", "topics": "nested"},
                "pki": {"authority_file": pki / "ca.crt", "authority_key_file": pki / "ca.key"},
                "pool": {"heal_after": 10, "scale_interval": 5},
                "service_auth": self.client,
                "volume": volumes if self.wanted.volumes else {},
            },
            "gateway.conf": {
                "gateway": {
                    "bind_host": layout.GATEWAY_ADDRESS,
                    "bind_port": layout.GATEWAY_PORT,
                    "certificate_file": pki / "gateway.pem",
                    "authority_file": pki / "ca.crt",
                    "package_dir": layout.SERVED_PACKAGES,
                    "user": _GATEWAY_USER,
                    "peer_host": "127.0.0.1",
                    "monitor_port": layout.MONITOR_PORTS["gateway"],
                    **patient,
                },
            },
        }

    def _credentials(self, user: str, project: str) -> dict[str, str]:
        return {
            "auth_url": f"{self.identity}/v3",
            "username": user,
            "password": self.passwords[user],
            "project_name": project,
            "user_domain_id": "default",
            "project_domain_id": "default",
        }

    def _database(self, name: str) -> dict[str, str]:
        return {"connection": database_url(self.lab, name)}


def _ini(sections: Sections) -> str:
    lines = []
    for section, options in sections.items():
        lines.append(f"[{section}]")
        for name, value in options.items():
            lines += [
                f"{name} = {each}" for each in (value if isinstance(value, list) else [value])
            ]
    return "\n".join(lines) + "\n"
