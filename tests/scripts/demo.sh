#!/usr/bin/env bash
# A secret travels from a token to a Kubernetes Secret, and follows it. Fails if any step does not hold.
set -euo pipefail
# shellcheck source=tests/scripts/playground.sh
. "$(dirname "$0")/playground.sh"

field() { kubectl -n prod get secret orders-db -o "go-template={{$1}}"; }
password_is() { [[ $(field '.data.password | base64decode') == "$1" ]]; }

expect_password() {
    wait_for 60 password_is "$1" || die "the Secret does not hold $1"
    show kubectl -n prod get secret orders-db -o 'go-template={{.data.password | base64decode | println}}'
}

start_control_plane
fill_token
start_operator

step "The Secret is there"
show kubectl -n prod get hsmsecret,secret
expect_password first-password

step "Changing the value on the token: the Secret follows"
show kubectl hsm update orders-db --for prod --from-literal password=second-password
expect_password second-password

step "Carrying the token away: the status says so, and the Secret stays as it is"
before=$(field .metadata.resourceVersion)
show mv "$play/tokens/token-a" "$play/drawer"
await_ready False
kubectl -n "$home" wait --for=jsonpath='{.status.tokens[0].state}'=Lost hsmpool/lab-pool --timeout=90s >/dev/null
show kubectl -n prod get hsmsecret
expect_password second-password

step "Bringing it back: sync resumes"
show mv "$play/drawer/token-a" "$play/tokens"
await_ready True
after=$(field .metadata.resourceVersion)
[[ $after == "$before" ]] || die "the Secret was written while the token was away"
echo "The Secret was never written in between: its resourceVersion is still $after."
show kubectl hsm update orders-db --for prod --from-literal password=third-password
expect_password third-password

step "The supervision tree"
show kubectl hsm actors

step "Done; cleaning up. \`make dev\` leaves this set-up running."
