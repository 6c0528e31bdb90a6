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
  when: not ansible_check_mode
  block:
    # In a file, the token shows in no list of processes.
    - name: Make a private file for the script
      ansible.builtin.tempfile:
      delegate_to: localhost
      become: false
      register: nested_script
      changed_when: false

    - name: Write the script
      ansible.builtin.copy:
        content: "{{ nested_delegated.join_script | default(nested_reissued.join_script) }}"
        dest: "{{ nested_script.path }}"
        mode: "0600"
      delegate_to: localhost
      become: false
      no_log: true
      changed_when: false

    - name: Run the script
      ansible.builtin.script:
        cmd: "{{ nested_script.path }}"
        executable: /bin/sh
      become: true
      register: nested_joined
      no_log: true
      failed_when: false

    - name: Stop if the join failed
      ansible.builtin.fail:
        msg: "{{ (nested_joined.stdout | default('') ~ nested_joined.stderr | default(''))[-2000:] }}"
      when: nested_joined.rc | default(1) != 0
  always:
    - name: Remove the script
      ansible.builtin.file:
        path: "{{ nested_script.path }}"
        state: absent
      delegate_to: localhost
      become: false
      changed_when: false
      when: nested_script.path is defined
