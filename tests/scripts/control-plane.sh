#!/usr/bin/env bash
# Runs etcd, kube-apiserver and kube-controller-manager until standard input closes or a signal
# arrives, then removes every trace. Tying it to a pipe cleans up even after a killed parent.
#
#   control-plane.sh [ADDRESS]      ADDRESS defaults to 127.0.0.1
#
# SERVICE_RANGES sets the ranges of cluster IPs, and so the IP families.
#
# When ready it prints one line: a directory that holds admin.kubeconfig, audit.log and the logs.
# It then obeys the lines `stop-apiserver`, `start-apiserver`, `snapshot-etcd` and `restore-etcd`,
# and answers each with `done`. The API server starts with the further flags in the file apiserver-flags there.
set -euo pipefail
# shellcheck source=tests/scripts/env.sh
. "$(dirname "$0")/env.sh"

address=${1:-127.0.0.1}
# A directory with the servers of another version of Kubernetes.
if [[ ${HSM_KUBERNETES:-} ]]; then
    [[ -x $HSM_KUBERNETES/kube-apiserver ]] || die "HSM_KUBERNETES names $HSM_KUBERNETES, which has no kube-apiserver"
    PATH=$HSM_KUBERNETES:$PATH
fi
for tool in etcd kube-apiserver kube-controller-manager; do
    have "$tool" || die "$tool is missing: run tests/scripts/setup.sh control-plane"
done

# A run that was itself killed with SIGKILL left its directory, but no longer holds the lock in it.
for stale in "${TMPDIR:-/tmp}"/hsm-cp.*; do
    if [[ -O $stale/server ]]; then flock -n "$stale/lock" rm -rf "$stale" 2>/dev/null || true; fi
done

dir=$(mktemp -d "${TMPDIR:-/tmp}/hsm-cp.XXXXXX")
exec 9>"$dir/lock"
flock 9
declare -A pids=()

stop() {
    kill -KILL "${pids[$1]}" 2>/dev/null || true
    wait "${pids[$1]}" 2>/dev/null || true
    unset "pids[$1]"
}

clean_up() {
    trap '' INT TERM HUP PIPE
    for name in "${!pids[@]}"; do stop "$name"; done
    rm -rf "$dir"
}
trap clean_up EXIT
trap 'exit 1' INT TERM HUP PIPE

start() {
    setpriv --pdeathsig KILL "$@" </dev/null >>"$dir/$1.log" 2>&1 9>&- &
    pids[$1]=$!
}

# Below the kernel's range for outgoing connections, so only another listener can take it.
free_port() {
    local port
    while port=$((10000 + SRANDOM % 10000)); grep -qi "^ *[0-9]*: [0-9A-F]*:$(printf %04X $port) " /proc/net/tcp*; do :; done
    echo $port
}

ready_or_dead() { ! kill -0 "${pids[$1]}" || answers "$2"; }
answers() { curl -gfsS -m 5 --noproxy '*' --cacert "$dir/ca.crt" --cert "$dir/admin.crt" --key "$dir/admin.key" "$1"; }

# await PROCESS URL
await() {
    wait_for 300 ready_or_dead "$1" "$2" && kill -0 "${pids[$1]}" 2>/dev/null && return
    tail -n 20 "$dir/$1.log" >&2
    die "$1 did not become ready"
}

start_apiserver() {
    local reconciler=lease more=()
    [[ ! -f $dir/apiserver-flags ]] || mapfile -t more <"$dir/apiserver-flags"
    [[ $address != 127.* ]] || reconciler=none
    start kube-apiserver --etcd-servers="$etcd" --bind-address="$address" --advertise-address="$address" \
        --secure-port="$port" --endpoint-reconciler-type=$reconciler --client-ca-file="$dir/ca.crt" \
        --tls-cert-file="$dir/apiserver.crt" --tls-private-key-file="$dir/apiserver.key" \
        --authorization-mode=Node,RBAC --allow-privileged --service-cluster-ip-range="${SERVICE_RANGES:-10.96.0.0/16}" \
        --enable-admission-plugins=NodeRestriction,OwnerReferencesPermissionEnforcement \
        --service-account-issuer=https://kubernetes.default.svc --service-account-key-file="$dir/sa.pub" \
        --service-account-signing-key-file="$dir/sa.key" --kubelet-preferred-address-types=InternalIP \
        --kubelet-certificate-authority="$dir/ca.crt" --kubelet-client-certificate="$dir/admin.crt" \
        --kubelet-client-key="$dir/admin.key" --audit-policy-file="$scripts/audit-policy.yaml" \
        --audit-log-path="$dir/audit.log" --audit-log-maxsize=100000 "${more[@]}"
    await kube-apiserver "$server/readyz"
}

start_etcd() {
    start etcd --data-dir "$dir/etcd" --listen-client-urls "$etcd" --advertise-client-urls "$etcd" \
        --listen-peer-urls "$peer" --initial-advertise-peer-urls "$peer" --initial-cluster "default=$peer" \
        --experimental-watch-progress-notify-interval=5s --unsafe-no-fsync
}

start_on_etcd() {
    await etcd "$etcd/health"
    start_apiserver
    start kube-controller-manager --kubeconfig="$dir/controllers.kubeconfig" --secure-port=0 --leader-elect=false \
        --use-service-account-credentials --service-account-private-key-file="$dir/sa.key" \
        --root-ca-file="$dir/ca.crt" --kube-api-qps=200 --kube-api-burst=400 --flex-volume-plugin-dir="$dir/flex"
    await kube-controller-manager "$server/api/v1/namespaces/default/serviceaccounts/default"
}

# The files of a frozen etcd are what a crash would leave, which it recovers from.
snapshot_etcd() {
    kill -STOP "${pids[etcd]}"
    wait_for 30 grep -q '^State:.T' "/proc/${pids[etcd]}/status"
    rm -rf "$dir/snapshot"
    cp -a "$dir/etcd" "$dir/snapshot"
    kill -CONT "${pids[etcd]}"
}

# Revisions go back, as after `etcdutl snapshot restore` without --bump-revision.
restore_etcd() {
    for name in kube-controller-manager kube-apiserver etcd; do stop "$name"; done
    rm -rf "$dir/etcd"
    cp -a "$dir/snapshot" "$dir/etcd"
    start_etcd
    start_on_etcd
}

port=$(free_port)
server=https://$address:$port
[[ $address != *:* ]] || server="https://[$address]:$port"
etcd=http://127.0.0.1:$(free_port)
peer=http://127.0.0.1:$(free_port)
echo "$server" >"$dir/server"

start_etcd

openssl req -x509 -days 365 -nodes -subj /CN=test-ca -newkey ec -pkeyopt ec_paramgen_curve:P-256 \
    -addext keyUsage=critical,keyCertSign -keyout "$dir/ca.key" -out "$dir/ca.crt" 2>"$dir/openssl.log"
openssl ecparam -name prime256v1 -genkey -noout -out "$dir/sa.key"
openssl pkey -in "$dir/sa.key" -pubout -out "$dir/sa.pub"
"$scripts/identity.sh" "$dir" admin /O=system:masters/CN=admin
"$scripts/identity.sh" "$dir" controllers /CN=system:kube-controller-manager
"$scripts/identity.sh" "$dir" apiserver /CN=kube-apiserver "IP:$address,IP:10.96.0.1,IP:fd96::1,DNS:kubernetes.default.svc"

start_on_etcd

echo "$dir"
while read -r command; do
    case $command in
        stop-apiserver) stop kube-apiserver ;;
        start-apiserver) start_apiserver ;;
        snapshot-etcd) snapshot_etcd ;;
        restore-etcd) restore_etcd ;;
        *) die "unknown command: $command" ;;
    esac
    echo "done"
done
