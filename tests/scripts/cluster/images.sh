#!/usr/bin/env bash
# Builds the test cluster's images, with no registry, as archives in DIR.
#
#   images.sh BINARY DIR
#
# localhost/hsm-operator:test (also :next) is the Dockerfile's runtime stage plus BINARY.
# localhost/busybox:test is the sandbox image, and that of pods that read Secrets.
set -euo pipefail
# shellcheck source=tests/scripts/env.sh
. "$(dirname "$0")/../env.sh"
binary=$1 output=$2

store=$cache/images
mkdir -p "$store" "$output"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
exec 9>"$store/lock"
flock 9

buildah() { command buildah --root "$store/root" --runroot "$store/run" --storage-driver overlay "$@"; }
exists() { buildah inspect --type image "$1" >/dev/null 2>&1; }

# logged WHAT COMMAND...: shows the command's output only if it fails.
logged() {
    say "$1"
    "${@:2}" >"$work/log" 2>&1 || { tail -n 40 "$work/log" >&2; die "that failed"; }
}

# A stand-in for the official base image, from the same packages.
base=$(awk '$1 == "FROM" && $NF == "runtime" { print $2 }' "$repo/Dockerfile")
if ! exists "$base"; then
    suite=${base##*:} suite=${suite%-slim}
    mirror=$(debian_mirror) || true
    logged "Bootstrapping $base" mmdebstrap --variant=apt --dpkgopt=force-unsafe-io \
        --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
        --dpkgopt='path-exclude=/usr/share/man/*' --keyring=/usr/share/keyrings/debian-archive-keyring.gpg \
        "$suite" "$work/base" ${mirror:+"deb $mirror $suite main"}
    container=$(buildah from scratch)
    buildah add -q "$container" "$work/base" / >/dev/null
    buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
    buildah commit -q --rm "$container" "$base" >/dev/null
fi

runtime=localhost/hsm-runtime:$(sha256sum "$repo/Dockerfile" | cut -c -16)
if ! exists "$runtime"; then
    mkdir "$work/context"
    logged "Building the Dockerfile's runtime stage" buildah bud --pull-never --network=host --isolation chroot \
        --target runtime -t "$runtime" -f "$repo/Dockerfile" "$work/context"
fi

# archive CONTAINER NAME
archive() {
    rm -f "$output/$2.tar"
    buildah commit -q --rm "$1" "docker-archive:$output/$2.tar:localhost/$2:test" >/dev/null
}

say "Adding $binary to the image"
strip -o "$work/hsm-operator" "$binary"
container=$(buildah from --pull-never "$runtime")
buildah copy -q "$container" "$work/hsm-operator" /hsm-operator >/dev/null
archive "$container" hsm-operator

mkdir -p "$work/busybox/bin"
cp /bin/busybox "$work/busybox/bin/"
for applet in sh sleep cat; do ln -s busybox "$work/busybox/bin/$applet"; done
container=$(buildah from scratch)
buildah copy -q "$container" "$work/busybox" / >/dev/null
buildah config --env PATH=/bin --cmd 'sleep 2147483647' "$container"
archive "$container" busybox
