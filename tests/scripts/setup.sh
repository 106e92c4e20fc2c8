#!/usr/bin/env bash
# Installs what the demo and the tests need, unless it is on PATH or in KUBEBUILDER_ASSETS.
#
#   setup.sh GROUP...     control-plane, oldest-kubernetes, token, modules, tpm, helm, gitops, lint, s3, peers, browser, cluster, registry
#
# Single binaries go into .cache/ (or $HSM_CACHE). Libraries and daemons come from the system's
# package manager, which is the only step that needs root.
set -euo pipefail
# shellcheck source=tests/scripts/env.sh
. "$(dirname "$0")/env.sh"

kubernetes_version=1.34.3
# The oldest that the chart and the manual name.
oldest_kubernetes_version=1.30.3
etcd_version=3.5.16
helm_version=4.2.0
helm_3_version=3.19.0
actionlint_version=1.7.12
coredns_version=1.12.4
seaweedfs_version=4.18
vault_version=2.0.1
sops_version=3.13.1
geckodriver_version=0.37.1

case $(uname -m) in
    x86_64) arch=amd64 ;;
    aarch64) arch=arm64 ;;
    *) arch=$(uname -m) ;;
esac

# packages PACKAGE:PROBE...: installs each Debian package whose probe (a command or a file) is missing.
packages() {
    local entry probe missing=() sudo=()
    for entry; do
        probe=${entry#*:}
        [[ -e $probe ]] || have "$probe" || missing+=("${entry%%:*}")
    done
    ((${#missing[@]})) || return 0
    have apt-get || die "install the equivalent of these Debian packages, then try again: ${missing[*]}"
    if ((EUID != 0)); then
        have sudo || die "run this as root, then try again: apt-get install ${missing[*]}"
        sudo=(sudo)
    fi
    say "Installing with ${sudo[*]:+sudo }apt-get: ${missing[*]}"
    # One unreachable third-party source should not stop us; a missing package still does.
    "${sudo[@]}" apt-get -qq update >&2 || true
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends \
        "${missing[@]}" >/dev/null || die "could not install: ${missing[*]}"
}

# Where single binaries go. A group for a second version of some tools has its own.
bin=$cache/bin

# from_conda SPEC TOOL...
from_conda() {
    local spec=$1 prefix=$cache/conda/${1/=/-} conda tool
    shift
    conda=$(type -P micromamba mamba conda | head -n 1) || true
    [[ $conda ]] || return 1
    say "Installing $spec from conda-forge into $prefix"
    rm -rf "$prefix"
    "$conda" create -q -y -p "$prefix" --override-channels -c conda-forge "$spec" >/dev/null || return 1
    for tool; do
        [[ -x $prefix/bin/$tool ]] && ln -sf "$prefix/bin/$tool" "$bin/" || return 1
    done
}

# download URL CHECKSUM_URL: leaves the verified file in $work/download.
download() {
    local sums sum
    say "Downloading $1"
    curl -fsSL --retry 2 -o "$work/download" "$1" && sums=$(curl -fsSL --retry 2 "$2") || return 1
    sum=$(sha256sum "$work/download")
    grep -q "^${sum%% *}" <<<"$sums" || die "$1 does not match its checksum at $2"
}

# from_archive TOOL MEMBER URL CHECKSUM_URL
from_archive() {
    download "$3" "$4" && tar -xzf "$work/download" -C "$work" "$2" && install "$work/$2" "$bin/$1"
}

# kubernetes CONDA_PACKAGE TOOL...
kubernetes() {
    local tool missing=()
    for tool in "${@:2}"; do have "$tool" || missing+=("$tool"); done
    ((${#missing[@]} == 0)) || install_kubernetes "$kubernetes_version" "$1" "${missing[@]}"
}

# install_kubernetes VERSION CONDA_PACKAGE TOOL...
install_kubernetes() {
    local tool url
    from_conda "$2=$1" "${@:3}" && return
    for tool in "${@:3}"; do
        url=https://dl.k8s.io/release/v$1/bin/linux/$arch/$tool
        download "$url" "$url.sha256" || die "$tool is missing: put it on PATH or in KUBEBUILDER_ASSETS"
        install "$work/download" "$bin/$tool"
    done
}

# With etcd 3.4, the API server cannot stream lists and is slow to answer selectors.
etcd_is_recent() {
    hash -r
    [[ $(etcd --version 2>/dev/null) =~ Version:\ 3\.([0-9]+) ]] && ((BASH_REMATCH[1] >= 5))
}

# debian_13 ARGUMENT...: runs apt-get in $work/apt as on an empty Debian 13, and leaves the system's sources alone.
debian_13() {
    local keyring=/usr/share/keyrings/debian-archive-keyring.gpg apt=$work/apt mirror
    local options=(-qq -o "Dir::Etc::sourcelist=$apt/sources.list" -o "Dir::Etc::sourceparts=$apt/none"
        -o "Dir::State::lists=$apt/lists" -o "Dir::State::status=$apt/status" -o "Dir::Cache=$apt/cache"
        -o "APT::Sandbox::User=$(id -un)" -o Debug::NoLocking=true)
    if [[ ! -f $apt/sources.list ]]; then
        mirror=$(debian_mirror) || mirror=${DEBIAN_MIRROR:-}
        [[ $mirror && -f $keyring ]] || return 1
        mkdir -p "$apt"/{lists/partial,cache/archives/partial,none}
        : >"$apt/status"
        echo "deb [signed-by=$keyring] $mirror trixie main" >"$apt/sources.list"
        apt-get "${options[@]}" update >&2 || return 1
    fi
    (cd "$apt" && apt-get "${options[@]}" "$@") >&2
}

# from_debian PACKAGE TOOL: unpacks Debian 13's package, which also runs on Debian 12. It starts no service.
from_debian() {
    say "Unpacking $2 from Debian 13 into $cache/bin"
    debian_13 download "$1" && dpkg-deb -x "$work/apt/$1"_*.deb "$work/$1" && install "$work/$1/usr/bin/$2" "$cache/bin/$2"
}

group_control-plane() {
    packages openssl:openssl curl:curl util-linux:setpriv
    local name=etcd-v$etcd_version-linux-$arch
    local release=https://github.com/etcd-io/etcd/releases/download/v$etcd_version
    etcd_is_recent || { from_debian etcd-server etcd && etcd_is_recent; } ||
        from_archive etcd "$name/etcd" "$release/$name.tar.gz" "$release/SHA256SUMS" ||
        die "etcd 3.5 or later is missing: put it on PATH or in KUBEBUILDER_ASSETS"
    kubernetes kubernetes-server kube-apiserver kube-controller-manager
    kubernetes kubernetes-client kubectl
}

group_oldest-kubernetes() {
    local bin=$cache/oldest-kubernetes
    mkdir -p "$bin"
    [[ -x $bin/kube-controller-manager && $("$bin/kube-apiserver" --version 2>&1) == *" v$oldest_kubernetes_version"* ]] ||
        install_kubernetes "$oldest_kubernetes_version" kubernetes-server kube-apiserver kube-controller-manager
}

group_token() {
    packages "softhsm2:$(softhsm_module || echo /usr/lib/softhsm/libsofthsm2.so)" opensc:pkcs11-tool age:age \
        faketime:faketime strace:strace
}

# The token software in the image's versions, with all that it links to. Tests mount it over /usr in a namespace.
group_modules() {
    local root=$cache/debian-13 package
    local wanted=(opensc pcscd vsmartcard-vpcd yubihsm-pkcs11 libyubihsm-http2 opencryptoki p11-kit p11-kit-modules
        softhsm2 libnss3-tools socat dash coreutils util-linux iproute2)
    packages util-linux:nsenter mount:mount debian-archive-keyring:/usr/share/keyrings/debian-archive-keyring.gpg
    unshare --map-root-user --mount --net true ||
        die "the tests of token software need user namespaces; on Ubuntu: sysctl kernel.apparmor_restrict_unprivileged_userns=0"
    [[ $(cat "$root/packages" 2>/dev/null) != "${wanted[*]}" ]] || return 0
    say "Unpacking token software from Debian 13 into $root"
    debian_13 install --yes --download-only --no-install-recommends "${wanted[@]}" ||
        die "cannot download Debian 13's packages; on a system that has no Debian mirror, name one in DEBIAN_MIRROR"
    rm -rf "$root"
    for package in "$work"/apt/cache/archives/*.deb; do dpkg-deb -x "$package" "$root"; done
    echo "${wanted[*]}" >"$root/packages"
}

# helm_in DIRECTORY VERSION: leaves a helm of that major version there. One on PATH will do.
helm_in() {
    local bin=$1 url=https://get.helm.sh/helm-v$2-linux-$arch.tar.gz found
    mkdir -p "$bin"
    while read -r found; do
        [[ $("$found" version --short 2>/dev/null) == "v${2%%.*}."* ]] || continue
        [[ $found -ef $bin/helm ]] || ln -sf "$found" "$bin/helm"
        return
    done < <(echo "$bin/helm" && type -aP helm)
    from_conda "kubernetes-helm=$2" helm || from_archive helm "linux-$arch/helm" "$url" "$url.sha256sum" ||
        die "Helm ${2%%.*} is missing: put it on PATH"
}

group_helm() {
    helm_in "$bin" "$helm_version"
}

# Helm 3, under the name helm since it calls itself by its file's name to the API server, and Argo CD's version of Lua.
group_gitops() {
    helm_in "$cache/helm-3" "$helm_3_version"
    packages lua5.1:lua5.1
}

group_lint() {
    packages shellcheck:shellcheck nodejs:node npm:npm buildah:buildah
    group_helm
    local url=https://github.com/rhysd/actionlint/releases/download/v$actionlint_version/actionlint_$actionlint_version
    have actionlint || from_conda actionlint actionlint ||
        from_archive actionlint actionlint "${url}_linux_$arch.tar.gz" "${url}_checksums.txt" ||
        die "actionlint is missing: put it on PATH"
}

# A TPM in software, the tools to look into it, and what makes a character device of it.
group_tpm() {
    packages swtpm:swtpm tpm2-tools:tpm2_getcap socat:socat \
        "libtss2-tcti-swtpm0:/usr/lib/$(uname -m)-linux-gnu/libtss2-tcti-swtpm.so.0"
}

# A real S3 server.
group_s3() {
    local url=https://github.com/seaweedfs/seaweedfs/releases/download/$seaweedfs_version/linux_$arch.tar.gz
    have weed || from_conda "seaweedfs=$seaweedfs_version" weed || die "weed is missing: put it on PATH, from $url"
}

# The programs that people move in from, and one that reads the keys that we generate.
group_peers() {
    packages openssh-client:ssh-keygen
    have vault || from_conda "vault=$vault_version" vault || die "vault is missing: put it on PATH"
    have sops || from_conda "go-sops=$sops_version" sops || die "sops is missing: put it on PATH"
}

group_browser() {
    packages chromium:chromium chromium-driver:chromedriver firefox-esr:firefox-esr
    have geckodriver || from_conda "geckodriver=$geckodriver_version" geckodriver || die "geckodriver is missing: put it on PATH"
}

group_cluster() {
    group_control-plane
    group_token
    group_tpm
    group_helm
    group_gitops
    group_browser
    packages containerd:containerd runc:runc containernetworking-plugins:/usr/lib/cni/bridge \
        iptables:iptables conntrack:conntrack iproute2:ip buildah:buildah mmdebstrap:mmdebstrap binutils:strip \
        busybox-static:busybox debian-archive-keyring:/usr/share/keyrings/debian-archive-keyring.gpg
    kubernetes kubernetes-server kube-scheduler
    kubernetes kubernetes-node kubelet kube-proxy
    local url=https://github.com/coredns/coredns/releases/download/v$coredns_version
    url+=/coredns_${coredns_version}_linux_$arch.tgz
    have coredns || from_conda coredns coredns || from_archive coredns coredns "$url" "$url.sha256" ||
        die "coredns is missing: put it on PATH"
}

group_registry() {
    have docker-registry || from_debian docker-registry docker-registry || packages docker-registry:docker-registry
}

(($#)) || die "name a group: control-plane, oldest-kubernetes, token, modules, tpm, helm, gitops, lint, s3, peers, browser, cluster or registry"
[[ $(uname -s) == Linux ]] || die "the demo and the tests need Linux: Kubernetes builds its servers for no other system"
mkdir -p "$cache/bin"
exec 9>"$cache/setup.lock"
flock 9
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
for group; do
    declare -F "group_$group" >/dev/null || die "no such group: $group"
    "group_$group"
done
