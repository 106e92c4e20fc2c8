#!/usr/bin/env bash
# Controls node N (1 or 2) of the cluster that run.sh started.
#
#   node.sh start N | kill N | restart-kubelet N | load-images N | exec N COMMAND...
#
# The node's /var/lib and /var/log are under $HSM_CLUSTER/node-N/, and survive a kill.
set -euo pipefail
# shellcheck source=tests/scripts/env.sh
. "$(dirname "$0")/../env.sh"
# shellcheck source=tests/scripts/cluster/network.sh
. "$scripts/cluster/network.sh"

# This cluster's directory in each cgroup hierarchy.
cgroups() {
    local controllers path
    if [[ -f /sys/fs/cgroup/cgroup.controllers ]]; then
        echo "/sys/fs/cgroup/$HSM_CLUSTER_NAME"
        return
    fi
    while IFS=: read -r _ controllers path; do
        controllers=${controllers#name=}
        path=/sys/fs/cgroup/${controllers:-unified}${path%/}
        if [[ -d $path ]]; then echo "$path/$HSM_CLUSTER_NAME"; fi
    done </proc/self/cgroup
}

join_cgroups() {
    local cluster group file
    for cluster in $(cgroups); do
        for group in "$cluster" "$cluster/$name"; do
            mkdir -p "$group"
            for file in cpuset.cpus cpuset.mems; do
                if [[ -f $group/../$file && -z $(<"$group/$file") ]]; then cat "$group/../$file" >"$group/$file"; fi
            done
        done
        if [[ -f /sys/fs/cgroup/cgroup.controllers ]]; then
            sed 's/[^ ]*/+&/g' "$cluster/cgroup.controllers" >"$cluster/cgroup.subtree_control"
        fi
        echo $BASHPID >"$cluster/$name/cgroup.procs"
    done
}

remove_cgroups() {
    local cluster
    for cluster in $(cgroups); do
        if [[ -d $cluster ]]; then wait_for 30 find "$cluster" -depth -type d -delete || say "cannot remove $cluster"; fi
    done
}

connect() {
    local other=$((3 - n)) family
    ip netns add "$name"
    ip link add "$name" type veth peer name eth0 address "02:00:00:00:00:1$n" netns "$name"
    ip link set "$name" master nodes up
    ip -n "$name" link set lo up
    ip -n "$name" link set eth0 up
    for family in "${families[@]}"; do
        ip route replace "$(pods "$family" "$n")" via "$(machine "$family" "1$n")"
        ip -n "$name" -batch - <<IP
address add $(interface "$family" "1$n") dev eth0
route add $(pods "$family" $other) via $(machine "$family" "1$other")
route add $(services "$family") dev eth0
IP
    done
}

start() {
    mkdir -p "$node"/var/{lib,log}
    "$scripts/identity.sh" "$HSM_CLUSTER" "$name" "/O=system:nodes/CN=system:node:$name" \
        "IP:$(machine "${families[0]}" "1$n")"
    connect
    (
        join_cgroups
        echo $BASHPID >"$node/pid"
        exec setsid nsenter --net="/run/netns/$name" unshare --mount --uts --ipc --cgroup --pid --fork \
            --kill-child --mount-proc "$scripts/cluster/node-init.sh" "$n"
    ) </dev/null >>"$node/init.log" 2>&1 &
}

# The link goes first: like a machine that lost power, the node closes no connection.
power_off() {
    ip link delete "$name"
    kill -KILL "$(init_pid)"
    ip netns delete "$name"
}

init_pid() {
    local parent
    parent=$(<"$node/pid")
    tr -d ' ' <"/proc/$parent/task/$parent/children"
}

on_node() { nsenter --target "$(init_pid)" --all "$@"; }

if [[ ${1:-} == remove-cgroups ]]; then
    remove_cgroups
    exit
fi
n=${2:?give a verb and the number of a node} name=node-$2
node=${HSM_CLUSTER:?run this under run.sh}/$name
case $1 in
    start) start ;;
    kill) power_off ;;
    restart-kubelet) on_node kill -KILL "$(<"$node/kubelet.pid")" ;;
    load-images) on_node "$scripts/cluster/node-init.sh" "$n" load-images ;;
    exec) on_node "${@:3}" ;;
    *) die "no such verb: $1" ;;
esac
