#!/usr/bin/env bash
# The first process of node N: gives it a file system of its own, and runs containerd, kube-proxy
# and the kubelet. Only node.sh calls it, inside the node's namespaces.
set -euo pipefail
# shellcheck source=tests/scripts/env.sh
. "$(dirname "$0")/../env.sh"
# shellcheck source=tests/scripts/cluster/network.sh
. "$scripts/cluster/network.sh"
n=$1 name=node-$1
node=$HSM_CLUSTER/$name

load_images() {
    local archive
    for archive in "$HSM_CLUSTER"/images/*.tar; do ctr -n k8s.io images import "$archive"; done
    ctr -n k8s.io images tag --force localhost/hsm-operator:test localhost/hsm-operator:next
}

if [[ ${2:-} == load-images ]]; then
    load_images
    exit
fi
(($$ == 1)) || die "this changes mounts, so it runs only as a node's first process"

mount_cgroups() {
    local controllers
    if [[ -f /sys/fs/cgroup/cgroup.controllers ]]; then
        mount -t sysfs sysfs /sys
        mount -t cgroup2 cgroup2 /sys/fs/cgroup
        # A cgroup that hands controllers on may hold no process itself.
        mkdir -p /sys/fs/cgroup/init
        echo 1 >/sys/fs/cgroup/init/cgroup.procs
        sed 's/[^ ]*/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
        return
    fi
    mount -t sysfs sysfs /sys
    mount -t tmpfs tmpfs /sys/fs/cgroup
    while IFS=: read -r _ controllers _; do
        case $controllers in
            '') mount --mkdir -t cgroup2 cgroup2 /sys/fs/cgroup/unified ;;
            name=*) mount --mkdir -t cgroup -o "none,$controllers" cgroup "/sys/fs/cgroup/${controllers#name=}" ;;
            *) mount --mkdir -t cgroup -o "$controllers" cgroup "/sys/fs/cgroup/$controllers" ;;
        esac
    done </proc/self/cgroup
}

# A /dev of its own, so that tests can make USB device nodes on one node.
mount_dev() {
    mount --mkdir -t tmpfs -o mode=755 tmpfs /run/dev
    cp -a /dev/{null,zero,full,random,urandom,tty,fd,stdin,stdout,stderr} /run/dev/
    # The kubelet insists on reading the kernel's log; it has no business with the machine's.
    mkfifo /run/dev/kmsg
    mount --mkdir -t devpts -o newinstance,ptmxmode=666 devpts /run/dev/pts
    ln -s pts/ptmx /run/dev/ptmx
    mkdir /run/dev/shm
    mount --rbind /run/dev /dev
    exec 8<>/dev/kmsg
}

# swtpm behind a character device, with the owner that udev gives a TPM. Its state outlasts the node's power.
start_tpm() {
    mkdir -p /var/lib/swtpm
    socat PTY,rawer,link=/run/tpm-pty \
        'EXEC:swtpm chardev --tpm2 --fd 3 --tpmstate dir=/var/lib/swtpm --flags not-need-init\,startup-clear,fdin=3,fdout=3' \
        >>"$node/swtpm.log" 2>&1 &
    wait_for 60 test -c /run/tpm-pty || die "swtpm did not start"
    touch /dev/tpmrm0
    mount --bind /run/tpm-pty /dev/tpmrm0
    chown 113:113 /dev/tpmrm0
    chmod 660 /dev/tpmrm0
}

# The kubelet wants these machine-wide settings. It is shown files instead, and the machine keeps its own.
cover_sysctls() {
    local setting file
    for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
        kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
        file=$(mktemp -p /run)
        echo "${setting#*=}" >"$file"
        mount --bind "$file" "/proc/sys/${setting%=*}"
    done
}

range() { echo "[{\"subnet\": \"$(pods "$1" "$n")\"}]"; }

write_configuration() {
    mkdir /run/cni.d
    cat >/run/cni.d/10-bridge.conflist <<JSON
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
 "hairpinMode": true, "ipam": {"type": "host-local", "ranges": [$(each range)]}}]}
JSON
    cat >/run/containerd.toml <<TOML
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/busybox:test"
  # Without CAP_SYS_RESOURCE no sandbox could start otherwise.
  restrict_oom_score_adj = true
  disable_apparmor = true
  cni = { bin_dir = "/usr/lib/cni", conf_dir = "/run/cni.d" }
TOML
    cat >/run/kubelet.yaml <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {x509: {clientCAFile: $HSM_CLUSTER/ca.crt}}
tlsCertFile: $node.crt
tlsPrivateKeyFile: $node.key
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
protectKernelDefaults: true
oomScoreAdj: 0
maxOpenFiles: $(ulimit -Hn)
resolvConf: ""
clusterDomain: cluster.local
clusterDNS: ["$(machine "${families[0]}" 1)"]
volumePluginDir: /var/lib/kubelet/volumeplugins
# A pod learns of a renewed Secret this often.
syncFrequency: 10s
# A collected image could not be pulled again.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi, nodefs.available: "0%", nodefs.inodesFree: "0%", imagefs.available: "0%"}
YAML
}

hostname "$name"
mount_cgroups
mount -t tmpfs tmpfs /run
mount_dev
mount --bind "$node/var/lib" /var/lib
mount --bind "$node/var/log" /var/log
start_tpm
cover_sysctls
mount --make-rshared /
echo 1 >/proc/sys/net/ipv4/ip_forward
echo 1 >/proc/sys/net/bridge/bridge-nf-call-iptables
if [[ ${families[*]} == *6* ]]; then
    echo 1 >/proc/sys/net/ipv6/conf/all/forwarding
    echo 1 >/proc/sys/net/bridge/bridge-nf-call-ip6tables
fi
write_configuration

containerd --config /run/containerd.toml >>"$node/containerd.log" 2>&1 &
wait_for 60 test -S /run/containerd/containerd.sock || die "containerd did not start"
[[ $(ctr -n k8s.io images list -q) == *hsm-operator:next* ]] || load_images
kube-proxy --kubeconfig="$HSM_CLUSTER/proxy.kubeconfig" --cluster-cidr="$(each all_pods)" --oom-score-adj=0 \
    --conntrack-max-per-core=0 >>"$node/kube-proxy.log" 2>&1 &
while true; do
    kubelet --config /run/kubelet.yaml --kubeconfig "$node.kubeconfig" --node-ip "$(each machine "1$n")" \
        >>"$node/kubelet.log" 2>&1 &
    echo $! >"$node/kubelet.pid"
    wait $! || sleep 1
done
