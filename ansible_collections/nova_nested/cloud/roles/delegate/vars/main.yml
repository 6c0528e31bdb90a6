nested_this_host:
  cloud: "{{ nested_cloud | default(none) }}"
  zone: "{{ nested_zone }}"
  name: "{{ nested_host_name }}"
