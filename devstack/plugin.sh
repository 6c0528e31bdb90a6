# shellcheck shell=bash
# DevStack's plugin for nova-nested. The work is done by nova-nested-manage.

function nested_bin {
    echo "$(get_python_exec_prefix)/nova-nested-$1"
}

function nested_manage {
    "$(nested_bin manage)" --config-file "$NESTED_CONF" "$@"
}

# Arguments: enable or disable.
function nested_hooks {
    local pair files=()
    for pair in "nova-conf=$NOVA_CONF" "paste=$NOVA_API_PASTE_INI" \
        "ml2-conf=/${Q_PLUGIN_CONF_FILE:-etc/neutron/plugins/ml2/ml2_conf.ini}"; do
        if [[ $1 == enable || -e ${pair#*=} ]]; then
            files+=("--$pair")
        fi
    done
    if [[ ${#files[@]} -gt 0 ]]; then
        nested_manage cloud "$1" "${files[@]}"
    fi
    # DevStack has copied nova.conf, with our block, to this one.
    if [[ $1 == disable && -e $NOVA_CPU_CONF ]]; then
        nested_manage cloud disable --nova-conf "$NOVA_CPU_CONF"
    fi
}

function install_nested {
    local extras=server
    if is_service_enabled horizon; then
        extras+=,dashboard
    fi
    setup_develop "$NESTED_DIR" $extras
}

# Arguments: enable or disable. DevStack collects and compresses Horizon's static files afterwards.
function nested_dashboard {
    local each link ours=$NESTED_DIR/nova_nested/dashboard
    for each in "$ours"/enabled/_[0-9]*.py "$ours"/conf/_[0-9]*.py; do
        link=$HORIZON_DIR/openstack_dashboard/local/enabled/${each##*/}
        if [[ $each == */conf/_* ]]; then
            link=$HORIZON_DIR/openstack_dashboard/local/local_settings.d/${each##*/}
        fi
        rm -f "$link"
        if [[ $1 == enable ]]; then
            ln -s "$each" "$link"
        fi
    done
}

function configure_nested {
    local pki=$NESTED_CONF_DIR/pki socket=$NESTED_STATE_DIR/compute.sock
    sudo install -d -o "$STACK_USER" "$NESTED_CONF_DIR" "$NESTED_STATE_DIR"
    rm -f "$NESTED_CONF" "$NESTED_GATEWAY_CONF"

    iniset "$NESTED_CONF" DEFAULT transport_url "$(get_transport_url)"
    iniset "$NESTED_CONF" database connection "$(database_connection_url nova_nested)"
    iniset "$NESTED_CONF" api bind_host "$(ipv6_unquote "$SERVICE_LISTEN_ADDRESS")"
    iniset "$NESTED_CONF" api bind_port "$NESTED_API_PORT"
    iniset "$NESTED_CONF" join gateway_url "wss://$SERVICE_HOST:$NESTED_GATEWAY_PORT"
    iniset "$NESTED_CONF" join package_dir "$NESTED_STATE_DIR/packages"
    iniset "$NESTED_CONF" pki authority_file "$pki/ca.crt"
    iniset "$NESTED_CONF" pki authority_key_file "$pki/ca.key"
    iniset "$NESTED_CONF" compute nova_config_files "$NOVA_CPU_CONF"
    iniset "$NESTED_CONF" compute socket "$socket"
    iniset "$NESTED_CONF" network open_physical_networks "$NESTED_OPEN_PHYSICAL_NETWORKS"
    iniset "$NESTED_CONF" network fallback_name_servers "$NESTED_NAME_SERVERS"
    iniset "$NESTED_CONF" tunnel state_dir "$NESTED_STATE_DIR/tunnel"
    iniset "$NESTED_CONF" os_vif_ovs ovsdb_connection unix:/run/openvswitch/db.sock
    iniset "$NESTED_CONF" service_auth region_name "$REGION_NAME"
    configure_keystone_authtoken_middleware "$NESTED_CONF" nova-nested
    configure_keystone_authtoken_middleware "$NESTED_CONF" nova-nested service_auth

    iniset "$NESTED_GATEWAY_CONF" gateway bind_host "$(ipv6_unquote "$SERVICE_LISTEN_ADDRESS")"
    iniset "$NESTED_GATEWAY_CONF" gateway bind_port "$NESTED_GATEWAY_PORT"
    iniset "$NESTED_GATEWAY_CONF" gateway certificate_file "$pki/gateway.pem"
    iniset "$NESTED_GATEWAY_CONF" gateway authority_file "$pki/ca.crt"
    iniset "$NESTED_GATEWAY_CONF" gateway compute_socket "$socket"
    iniset "$NESTED_GATEWAY_CONF" gateway package_dir "$NESTED_STATE_DIR/packages"

    # That task edits nova.conf in the background.
    async_wait configure_neutron_nova
    nested_hooks enable
    if is_service_enabled horizon; then
        nested_dashboard enable
    fi
}

function init_nested {
    create_service_user nova-nested admin
    get_or_create_service nova-nested nested-compute "Delegated compute hosts"
    get_or_create_endpoint nested-compute "$REGION_NAME" "http://$SERVICE_HOST:$NESTED_API_PORT"
    recreate_database nova_nested
    nested_manage db sync
    nested_manage pki init
    nested_manage pki gateway "$NESTED_CONF_DIR/pki/gateway.pem"
    if [[ $NESTED_BUILD_AGENT == True ]]; then
        install_package elfutils
        nested_manage agent build --architecture "$(uname -m)" --format archive
    fi
}

function start_nested {
    local part
    for part in api controller compute; do
        run_process "nested-$part" "$(nested_bin $part) --config-file $NESTED_CONF"
    done
    run_process nested-gateway "$(nested_bin gateway) --config-file $NESTED_GATEWAY_CONF"
    run_process nested-tunnel "$(nested_bin tunnel) --config-file $NESTED_CONF" root root
}

function stop_nested {
    local part
    for part in tunnel gateway compute controller api; do
        stop_process "nested-$part"
    done
    if [[ -e $NESTED_CONF ]]; then
        nested_hooks disable
    fi
    nested_dashboard disable
}

if is_service_enabled nested-api; then
    case "$1 ${2:-}" in
        "stack install") install_nested ;;
        "stack post-config") configure_nested ;;
        "stack extra") init_nested; start_nested ;;
        "stack test-config")
            if is_service_enabled tempest; then
                iniset "$TEMPEST_CONFIG" service_available nested_compute True
            fi
            ;;
        unstack*) stop_nested ;;
        clean*) sudo rm -rf "$NESTED_CONF_DIR" "$NESTED_STATE_DIR" ;;
    esac
fi
