#!/usr/bin/env bash
# Has release 1.0.0 and this one take turns on a SoftHSM token, and restore each other's backups.
#
#   downgrade.sh OPERATOR [DIRECTORY]     DIRECTORY, if given, is left with the token and the backups
set -euo pipefail
# shellcheck source=tests/scripts/env.sh
. "$(dirname "$0")/env.sh"

this=$(realpath "$1")
released=$("$scripts/release.sh")/target/debug/hsm-operator
work=${2:-$(mktemp -d)}
[[ ${2:-} ]] || trap 'rm -rf "$work"' EXIT
cd "$work"
HSM_PKCS11_LIBRARY=$(softhsm_module)
export HSM_PKCS11_LIBRARY HSM_PIN=648219 HSM_SO_PIN=57621880 XDG_STATE_HOME=$work

new() { "$this" token "$@" --softhsm-token-dir "$token"; }
old() { "$released" token "$@" --softhsm-token-dir "$token"; }
# expect TEXT COMMAND...
expect() { [[ $("${@:2}") == "$1" ]] || die "${*:2} did not give $1"; }
blank() { token=$work/$1 && mkdir "$token" && new init --token-label lab; }

age-keygen -o key.txt 2>/dev/null
blank token
for value in first leaked third; do new put db --from-literal k=$value; done
new destroy db --version "$(new history db | awk 'NR == 3 { print $1 }')"
new put gone --from-literal k=deleted
new delete gone
new export --recipient "$(age-keygen -y key.txt)" --output new.age

old check
expect db old list
expect third old get db --key k
old put db --from-literal k=downgraded
old export --recipient "$(age-keygen -y key.txt)" --output old.age

new check
expect downgraded new get db --key k
expect first new get db --key k --version "$(new history db | awk 'END { print $1 }')"
new export --recipient "$(age-keygen -y key.txt)" | age --decrypt --identity key.txt >all.json
! grep -q "$(printf leaked | base64)" all.json || die "a destroyed version is back"

blank from-new
old import new.age --identity key.txt
expect third old get db --key k
blank from-old
new import old.age --identity key.txt
expect downgraded new get db --key k
say "Both releases read what the other wrote, and the history is intact."
