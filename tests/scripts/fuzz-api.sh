#!/usr/bin/env bash
# Runs schemathesis against the OpenAPI document of a throw-away operator. Needs Python with venv.
#
#   fuzz-api.sh [SEED]
set -euo pipefail
# shellcheck source=tests/scripts/playground.sh
. "$(dirname "$0")/playground.sh"

schemathesis=$cache/schemathesis/bin/schemathesis
if [[ ! -x $schemathesis ]]; then
    python3 -m venv "$cache/schemathesis"
    "$cache/schemathesis/bin/pip" install --quiet 'schemathesis>=4.32,<5'
fi

start_control_plane
fill_token
start_operator
step "Sending generated requests"
cd "$play"
# A schema cannot say that a secret needs a key, or that two PINs must differ, so a valid request may be refused.
# A key may be called metadata, so that route allows the DELETE which the document lists under {key}.
# Forgetting the only token would turn every later answer into a 503.
"$schemathesis" run "$HSM_SERVER/api/v1/openapi.json" --seed "${1:-$RANDOM}" --max-examples 100 \
    --header "Authorization: Bearer $(kubectl -n "$home" create token kubectl-hsm)" \
    --exclude-checks positive_data_acceptance,allow_header_conformance \
    --exclude-path-regex 'forget$' --rate-limit 150/s
