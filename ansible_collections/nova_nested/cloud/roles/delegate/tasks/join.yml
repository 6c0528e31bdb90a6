- name: Stop if another machine is this host
  ansible.builtin.fail:
    msg: >-
      Another machine is connected as {{ nested_host_name }}.
      Choose another nested_host_name, or set nested_replace_machine.
  when:
    - not nested_replace_machine
    - nested_delegated.host.conditions | selectattr("type", "eq", "Connected") | selectattr("status") | list != []

- name: Get a new join token
  nova_nested.cloud.host:
    rejoin: true
  delegate_to: localhost
  become: false
  register: nested_reissued
  no_log: true
  when: nested_delegated.join_script is not defined

- name: Install the agent and join
  ansible.builtin.command:
    cmd: sh -s
    stdin: "{{ nested_delegated.join_script | default(nested_reissued.join_script) }}"
  become: true
  register: nested_joined
  no_log: true
  changed_when: true
  failed_when: false
  when: not ansible_check_mode

- name: Stop if the join failed
  ansible.builtin.fail:
    msg: "{{ nested_joined.stderr }}"
  when: nested_joined.rc | default(0) != 0
