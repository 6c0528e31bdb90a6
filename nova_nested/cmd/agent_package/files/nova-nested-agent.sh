#!/bin/sh
# Starts the agent with the Python beside this file, whatever the caller's PYTHON variables say.
exec "$(dirname "$(readlink -f "$0")")/python3" -I -m nova_nested.agent "$@"
