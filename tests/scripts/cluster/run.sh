#!/usr/bin/env bash
# Starts a two-node cluster with real kubelets, runs a command in it, and removes the cluster.
#
#   run.sh OPERATOR COMMAND...      OPERATOR is a binary to put in the image, or an image's .tar; needs root
#
# The cluster and COMMAND live in their own network, mount and PID namespaces, with no route out.
# COMMAND gets KUBECONFIG, and HSM_CLUSTER: the directory of the control plane and the nodes.
set -euo pipefail
# shellcheck source=tests/scripts/env.sh
. "$(dirname "$0")/../env.sh"
# shellcheck source=tests/scripts/cluster/network.sh
. "$scripts/cluster/network.sh"

outside() {
    ((EUID == 0)) || die "the cluster needs root, for network namespaces, mounts and cgroups"
    state=$(mktemp -d "${TMPDIR:-/tmp}/hsm-cluster.XXXXXX")
    export HSM_CLUSTER_NAME=${state##*/}
    trap 'rm -rf "$state"; "$scripts/cluster/node.sh" remove-cgroups' EXIT
    trap 'exit 1' INT TERM HUP
    "$scripts/cluster/images.sh" "$1" "$state/images"
    # When the first process of a PID namespace ends, the kernel kills all the others.
    setpriv --pdeathsig KILL unshare --net --mount --pid --fork --kill-child --mount-proc \
        "$0" --inside "$state" "${@:2}"
}

nodes_are_ready() {
    [[ $(kubectl get nodes -o 'jsonpath={range .items[*]}{.spec.taints}{.status.conditions[?(@.type=="Ready")].status}{end}') == TrueTrue ]]
}

inside() {
    local state=$1 dir n family address
    trap 'exit 1' INT TERM HUP
    say "Starting the cluster"
    mkdir -p /run/netns
    mount -t tmpfs tmpfs /run/netns
    ip link set lo up
    # A fixed address, or the bridge would change its own whenever a node goes.
    ip link add nodes address 02:00:00:00:00:01 type bridge
    for family in "${families[@]}"; do ip -batch - <<<"address add $(interface "$family" 1) dev nodes"; done
    ip link set nodes up

    address=$(machine "${families[0]}" 1)
    coproc plane { TMPDIR=$state SERVICE_RANGES=$(each services) exec "$scripts/control-plane.sh" "$address"; }
    read -r dir <&"${plane[0]}" || die "the control plane did not start"
    mv "$state/images" "$dir/"
    export HSM_CLUSTER=$dir KUBECONFIG=$dir/admin.kubeconfig KUBECACHEDIR=$dir/kubectl-cache
    unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY

    "$scripts/identity.sh" "$dir" scheduler /CN=system:kube-scheduler
    "$scripts/identity.sh" "$dir" proxy /CN=system:kube-proxy
    kube-scheduler --kubeconfig="$dir/scheduler.kubeconfig" --secure-port=0 --leader-elect=false \
        >"$dir/kube-scheduler.log" 2>&1 &
    printf '.:53 {\n bind %s\n kubernetes cluster.local {\n  kubeconfig %s test\n }\n}\n' \
        "$address" "$KUBECONFIG" >"$dir/Corefile"
    coredns -conf "$dir/Corefile" >"$dir/coredns.log" 2>&1 &

    for n in 1 2; do "$scripts/cluster/node.sh" start $n; done
    if ! wait_for 300 nodes_are_ready; then
        tail -n 20 "$dir"/node-*/*.log >&2
        die "the nodes did not become ready"
    fi
    # As on some clouds, so that nothing can rely on the two being equal.
    for n in 1 2; do kubectl label --overwrite node "node-$n" "kubernetes.io/hostname=host-$n" >/dev/null; done
    "${@:2}"
}

if [[ ${1:-} == --inside ]]; then
    inside "${@:2}"
else
    (($# >= 2)) || die "usage: run.sh OPERATOR COMMAND..."
    outside "$@"
fi
