#!/usr/bin/env bash
# Builds the operator with tests/soak/broken.patch, and has the soak catch each of its faults.
#
#   soak-broken.sh TARGET-DIRECTORY [PROMISE...]
set -euo pipefail
# shellcheck source=tests/scripts/env.sh
. "$(dirname "$0")/env.sh"
cd "$repo"
target=$(realpath "$1")
shift
(($#)) || set -- 1 2 2-minted 3 4 5 6 7 8 9 10

mkdir -p "$target/tmp"
build() { cargo test --locked --workspace --test soak --no-run; }
# In place, since a copy of the sources would have to build every dependency again.
(
    git apply tests/soak/broken.patch
    trap 'git apply --reverse tests/soak/broken.patch' EXIT
    build
    cp "$target/debug/hsm-operator" "$target/tmp/broken-operator"
)
build

missed=0
for broken in "$@"; do
    log=$target/tmp/soak-broken-$broken.log
    BROKEN=$broken OPERATOR=$target/tmp/broken-operator SEED=${SEED:-1} DURATION=${DURATION:-5m} \
        cargo test --locked --workspace --test soak promises_hold >"$log" 2>&1 || true
    grep -m 1 "^promise ${broken%-*}," "$log" || { say "BROKEN=$broken was not caught: see $log" && missed=1; }
done
exit $missed
