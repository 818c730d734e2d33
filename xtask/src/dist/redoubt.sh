#!/bin/sh
# Starts Redoubt with the images of this archive. A symbolic link to this script works too.

script=$(command -p readlink -f -- "$0")
lib=${script%/*/*}/lib

# Without its libraries the program cannot even run `doctor`.
if ! "$lib/redoubt" --version >/dev/null; then
    echo "redoubt: cannot start. It needs these Debian 12 packages, or their equivalents:" >&2
    echo "    sudo apt-get install --no-install-recommends @PACKAGES@" >&2
    exit 125
fi

export REDOUBT_IMAGES="${REDOUBT_IMAGES:-$lib/images}"
exec "$lib/redoubt" "$@"
