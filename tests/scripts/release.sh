#!/usr/bin/env bash
# Takes release 1.0.0 from Git and builds it, once. Prints its directory, whose binaries are in target/debug.
set -euo pipefail
# shellcheck source=tests/scripts/env.sh
. "$(dirname "$0")/env.sh"

commit=6b7ecf6
directory=$cache/release-$commit
if [[ ! -x $directory/target/debug/hsm-operator || ! -x $directory/target/debug/kubectl-hsm ]]; then
    mkdir -p "$directory"
    git -C "$repo" archive $commit | tar -x -C "$directory"
    (cd "$directory" && CARGO_INCREMENTAL=0 cargo build --locked --bins --target-dir target)
fi
echo "$directory"
