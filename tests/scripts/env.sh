# shellcheck shell=bash
# Sourced by every script here: puts the tools that setup.sh installed on PATH.

scripts=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
repo=$(cd "$scripts/../.." && pwd)
cache=${HSM_CACHE:-$repo/.cache}
export PATH="$cache/bin:${KUBEBUILDER_ASSETS:+$KUBEBUILDER_ASSETS:}$PATH:/usr/sbin:/sbin"

say() { echo "$*" >&2; }
die() { say "error: $*"; exit 1; }
have() { command -v "$1" >/dev/null; }

# wait_for SECONDS COMMAND...: succeeds as soon as COMMAND does.
wait_for() {
    local deadline=$((SECONDS + $1))
    shift
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || return 1
        sleep 0.2
    done
}

# Prints the path of SoftHSM's PKCS#11 module.
softhsm_module() {
    local module
    for module in "${SOFTHSM2_MODULE:-}" /usr/{lib,lib64,local/lib}/{softhsm,pkcs11}/libsofthsm2.so; do
        [[ -f $module ]] && echo "$module" && return
    done
    return 1
}

# Prints the Debian mirror that this system's apt uses, if it uses one.
debian_mirror() {
    # shellcheck disable=SC2016 # apt expands it
    apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' 2>/dev/null | sed -n 1p | grep . ||
        apt-get indextargets --no-release-info --format '$(REPO_URI)' 2>/dev/null | grep '/debian/$' | sed -n 1p | grep .
}
