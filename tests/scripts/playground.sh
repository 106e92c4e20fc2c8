# shellcheck shell=bash
# Sourced by demo.sh and dev.sh: a control plane, a SoftHSM token with one secret, and the operator.
# All of it lives in one temporary directory, and ends with the script.

# shellcheck source=tests/scripts/env.sh
. "$(dirname "${BASH_SOURCE[0]}")/env.sh"

binaries=${HSM_BINARIES:-${CARGO_TARGET_DIR:-$repo/target}/debug}
export PATH="$binaries:$PATH"
home=hsm-secrets-operator-system
operator_pid=

step() { printf '\n== %s\n' "$*"; }

# Prints a command as a person would type it, then runs it.
show() {
    printf '$ %s\n' "${*//$play/.}"
    "$@"
}

clean_up() {
    local status=$?
    trap '' INT TERM HUP
    if ((status != 0 && status != 130)) && [[ -s ${play:-}/operator.log ]]; then
        say "The operator's last log lines:"
        tail -n 20 "$play/operator.log" >&2
    fi
    if [[ $operator_pid ]]; then
        kill "$operator_pid" 2>/dev/null || true
        wait "$operator_pid" || true
    fi
    # The control plane ends, and removes its directory, when its input closes.
    exec {plane_input}>&-
    wait || true
}

start_control_plane() {
    step "Starting etcd, kube-apiserver and kube-controller-manager on loopback"
    coproc plane { "$scripts/control-plane.sh"; }
    plane_input=${plane[1]}
    trap clean_up EXIT
    trap 'exit 130' INT TERM HUP
    read -r state <&"${plane[0]}" || die "the control plane did not start"
    play=$state/playground
    mkdir -p "$play/tokens/token-a" "$play/drawer"
    # HOME too, so that kubectl and the plugin keep their caches out of yours.
    export KUBECONFIG=$state/admin.kubeconfig HOME=$play
    hsm-operator crds | kubectl apply --server-side -f - >/dev/null
    kubectl wait --for=condition=Established crd --all >/dev/null
    kubectl create namespace "$home" >/dev/null
    kubectl create namespace prod >/dev/null
}

fill_token() {
    step "Making a SoftHSM token and storing a secret on it, with no cluster involved"
    module=$(softhsm_module) || die "SoftHSM is missing: run tests/scripts/setup.sh token"
    local token=(--pkcs11-library "$module" --softhsm-token-dir "$play/tokens/token-a")
    HSM_PIN=648219 HSM_SO_PIN=3537363231383830 show hsm-operator token init "${token[@]}"
    HSM_PIN=648219 show hsm-operator token put ns/prod/orders-db "${token[@]}" \
        --from-literal username=orders --from-literal password=first-password
    kubectl -n "$home" create secret generic hsm-pin --from-literal pin=648219 >/dev/null
}

start_operator() {
    step "Starting the operator, and applying the examples"
    local port=$((20000 + RANDOM % 10000))
    while (exec 3<>"/dev/tcp/127.0.0.1/$port") 2>/dev/null; do port=$((port + 1)); done
    echo "\$ hsm-operator standalone --namespace $home --api-port $port &"
    hsm-operator standalone --namespace "$home" --api-port "$port" 2>"$play/operator.log" &
    operator_pid=$!

    # The administrator's kubeconfig has a certificate and no bearer token, so the plugin uses this account.
    kubectl -n "$home" create serviceaccount kubectl-hsm >/dev/null
    kubectl create clusterrolebinding kubectl-hsm --clusterrole cluster-admin --serviceaccount "$home:kubectl-hsm" >/dev/null
    export HSM_SERVER=http://127.0.0.1:$port

    sed -e "s|/var/lib/hsm-tokens|$play/tokens|" -e "s|/usr/lib/softhsm/libsofthsm2.so|$module|" \
        "$repo/docs/examples/hsmdevice.yaml" >"$play/hsmdevice.yaml"
    cp "$repo/docs/examples/orders-db.yaml" "$play"
    show kubectl apply -f "$play/hsmdevice.yaml" -f "$play/orders-db.yaml"
    await_ready True
}

await_ready() {
    kubectl -n prod wait --for="condition=Ready=$1" hsmsecret/orders-db --timeout=90s >/dev/null
}
