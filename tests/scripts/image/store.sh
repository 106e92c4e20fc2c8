# shellcheck shell=bash
# Sourced after env.sh by the scripts that build images: points buildah at a store in the cache, and makes
# stand-ins for the Dockerfile's base images from this machine's own Debian mirror and Rust toolchain.

store=${cache:?}/images
mkdir -p "$store/tmp"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
exec 9>"$store/lock"
flock 9

printf '[storage]\ndriver = "overlay"\ngraphroot = "%s"\nrunroot = "%s"\n' "$store/root" "$store/run" >"$work/storage.conf"
# With chroot isolation, a build uses this machine's network as it is.
export CONTAINERS_STORAGE_CONF=$work/storage.conf BUILDAH_ISOLATION=chroot

exists() { buildah inspect --type image "$1" >/dev/null 2>&1; }

# logged WHAT COMMAND...: shows the command's output only if it fails.
logged() {
    say "$1"
    "${@:2}" >"$work/log" 2>&1 || { tail -n 40 "$work/log" >&2; die "that failed"; }
}

# base_of STAGE: prints the image that a stage of the Dockerfile starts from.
base_of() { awk -v stage="$1" '$1 == "FROM" && $NF == stage { print $(NF - 2) }' "${repo:?}/Dockerfile"; }

# bootstrap SUITE OPTION...: leaves a minimal Debian in $work/root.
bootstrap() {
    local mirror proxy
    mirror=$(debian_mirror) || true
    proxy=$(apt-config dump Acquire::http::Proxy Acquire::https::Proxy)
    logged "Bootstrapping Debian $1" mmdebstrap --variant=apt --dpkgopt=force-unsafe-io \
        --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
        --dpkgopt='path-exclude=/usr/share/man/*' --keyring=/usr/share/keyrings/debian-archive-keyring.gpg \
        ${proxy:+"--aptopt=$proxy"} "${@:2}" "$1" "$work/root" ${mirror:+"deb $mirror $1 main"}
}

# commit_root IMAGE OPTION...: makes an image of $work/root, with those options of `buildah config`.
commit_root() {
    local container
    container=$(buildah from scratch)
    buildah add -q "$container" "$work/root" / >/dev/null
    buildah config "${@:2}" "$container"
    buildah commit -q --rm "$container" "$1" >/dev/null
    rm -rf "$work/root"
}

system_path=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

# stand_in_for_debian IMAGE, whose tag is SUITE-slim.
stand_in_for_debian() {
    local suite=${1##*:}
    bootstrap "${suite%-slim}"
    commit_root "$1" --env "PATH=$system_path"
}

# stand_in_for_rust IMAGE, whose tag is VERSION-SUITE. It is laid out as the official one is.
stand_in_for_rust() {
    local tag=${1##*:} rustup=$work/root/usr/local/rustup cargo=$work/root/usr/local/cargo toolchain name tool
    local config=${CARGO_HOME:-$HOME/.cargo}/config.toml
    have rustup || die "the stand-in for $1 is made from this machine's Rust: install it with rustup"
    toolchain=$(rustc --print sysroot)
    [[ $(rustc --version) == "rustc ${tag%-*}."* ]] ||
        die "the Dockerfile builds with Rust ${tag%-*}: run this with RUSTUP_TOOLCHAIN=${tag%-*}"
    name=${tag%-*}-$(rustc --print host-tuple)

    bootstrap "${tag#*-}" --include=ca-certificates,gcc,libc6-dev
    mkdir -p "$rustup/toolchains/$name" "$cargo/bin" "$work/root/.cargo"
    cp -a "$toolchain"/{bin,lib,libexec} "$rustup/toolchains/$name/"
    install "$(type -P rustup)" "$cargo/bin/rustup"
    for tool in cargo rustc; do ln -s rustup "$cargo/bin/$tool"; done
    printf 'version = "12"\ndefault_toolchain = "%s"\n' "$name" >"$rustup/settings.toml"

    # Crates come by this machine's route: its CAs, and its mirror or proxy, but none of its build settings.
    cp "${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}" "$work/root/etc/ssl/certs/ca-certificates.crt"
    if [[ -f $config ]]; then
        awk '/^\[/ { keep = /^\[(source|http|net)[].]/ } keep && !/^cainfo/' "$config" >"$work/root/.cargo/config.toml"
    fi
    commit_root "$1" --env "PATH=/usr/local/cargo/bin:$system_path" \
        --env RUSTUP_HOME=/usr/local/rustup --env CARGO_HOME=/usr/local/cargo
}
