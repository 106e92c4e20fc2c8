#!/usr/bin/env bash
# The demo's set-up, left running until Ctrl-C.
set -euo pipefail
# shellcheck source=tests/scripts/playground.sh
. "$(dirname "$0")/playground.sh"

start_control_plane
fill_token
start_operator

{
    printf 'export KUBECONFIG=%q HSM_SERVER=%q\n' "$KUBECONFIG" "$HSM_SERVER"
    printf "export PATH=%q:%q:\$PATH\n" "$binaries" "$(dirname "$(command -v kubectl)")"
    printf 'cd %q\n' "$play"
} >"$play/env"

step "Running. Ctrl-C stops it and removes everything. In another terminal:"
cat <<EOT

    . $play/env
    kubectl get hsm -A                  # every resource of the operator
    kubectl hsm update orders-db --for prod --from-literal password=mine
    kubectl -n prod get secret orders-db -o yaml
    mv tokens/token-a drawer/           # unplug the token; move it back to plug it in
    kubectl hsm actors --watch
    tail -f operator.log

The console is at $HSM_SERVER/web/. Log in with the output of:

    kubectl -n $home create token kubectl-hsm

EOT
wait "$operator_pid"
