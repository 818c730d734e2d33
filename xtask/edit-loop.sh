#!/bin/bash
# Times the way from an edit of the monitor to the result of a test: xtask/edit-loop.sh [NAME]
#
# Each edit moves every line of a file, so all code from that file is compiled again.
set -euo pipefail
cd "$(dirname "$0")/.."
name=${1:-rmi_granule::version_agrees_on_1_0_only}

run_test() {
    local output
    output=$(cargo xtask test "$name" 2>&1) || { echo "$output"; return 1; }
}

run_test
for file in monitor/core/src/rmi.rs monitor/root/src/main.rs hal/src/granule.rs; do
    TIMEFORMAT="$file: %1R s, with %1U + %1S s of CPU time"
    trap 'sed -i "1{/^\/\/ An edit$/d}" "$file"' EXIT
    for edit in '1i // An edit' 1d; do
        sed -i "$edit" "$file"
        time run_test
    done
done
