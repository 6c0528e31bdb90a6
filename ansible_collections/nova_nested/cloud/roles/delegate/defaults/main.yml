nested_host_name: "{{ inventory_hostname }}"
nested_host_settings: {}
nested_replace_machine: false
