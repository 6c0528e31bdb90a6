# The machine may have no Python, which only raw and script do without.
- name: Ask the machine which host it is
  ansible.builtin.raw: PATH=$PATH:/usr/local/bin nova-nested-agent status
  become: true
  register: nested_agent
  check_mode: false
  changed_when: false
  failed_when: false

- name: Delegate and join the machine
  module_defaults:
    nova_nested.cloud.host: "{{ nested_host_settings | combine(nested_this_host) }}"
  block:
    - name: Delegate the machine
      nova_nested.cloud.host:
      delegate_to: localhost
      become: false
      register: nested_delegated
      no_log: true
      ignore_errors: true

    # The answer may hold a token, so only its message is shown.
    - name: Stop if the cloud refused
      ansible.builtin.fail:
        msg: "{{ nested_delegated.msg }}"
      when: nested_delegated is failed

    - name: Join it, unless it is that host already
      ansible.builtin.include_tasks: join.yml
      when: nested_delegated.host.id is defined and nested_delegated.host.id not in nested_agent.stdout

    - name: Wait until the host is READY
      nova_nested.cloud.host:
        wait: true
      delegate_to: localhost
      become: false
      when: not ansible_check_mode
