#!/usr/bin/env bash
# Builds the test cluster's images, with no registry, as archives in DIR.
#
#   images.sh OPERATOR DIR
#
# localhost/hsm-operator:test (also :next) is OPERATOR if that is a .tar from image/build.sh, and
# otherwise the Dockerfile's runtime stage plus OPERATOR as its binary.
# localhost/hsm-released:test is the same around the binary of $RELEASED, if that names what release.sh printed.
# localhost/busybox:test is the sandbox image, and that of pods that read Secrets.
set -euo pipefail
# shellcheck source=tests/scripts/env.sh
. "$(dirname "$0")/../env.sh"
# shellcheck source=tests/scripts/image/store.sh
. "$scripts/image/store.sh"
operator=$1 output=$2
mkdir -p "$output"

# archive CONTAINER NAME
archive() {
    rm -f "$output/$2.tar"
    buildah commit -q --rm "$1" "docker-archive:$output/$2.tar:localhost/$2:test" >/dev/null
}

# image_around_binary BINARY NAME
image_around_binary() {
    local base runtime container
    base=$(base_of runtime)
    exists "$base" || stand_in_for_debian "$base"
    runtime=localhost/hsm-runtime:$(sha256sum "$repo/Dockerfile" | cut -c -16)
    if ! exists "$runtime"; then
        mkdir -p "$work/context"
        logged "Building the Dockerfile's runtime stage" buildah bud --pull-never \
            --target runtime -t "$runtime" -f "$repo/Dockerfile" "$work/context"
    fi
    say "Adding $1 to the image"
    strip -o "$work/hsm-operator" "$1"
    container=$(buildah from --pull-never "$runtime")
    buildah copy -q "$container" "$work/hsm-operator" /hsm-operator >/dev/null
    archive "$container" "$2"
}

if [[ $operator == *.tar ]]; then cp "$operator" "$output/hsm-operator.tar"; else image_around_binary "$operator" hsm-operator; fi
[[ ! ${RELEASED:-} ]] || image_around_binary "$RELEASED/target/debug/hsm-operator" hsm-released

mkdir -p "$work/busybox/bin"
cp /bin/busybox "$work/busybox/bin/"
for applet in sh sleep cat; do ln -s busybox "$work/busybox/bin/$applet"; done
container=$(buildah from scratch)
buildah copy -q "$container" "$work/busybox" / >/dev/null
buildah config --env PATH=/bin --cmd 'sleep 2147483647' "$container"
archive "$container" busybox
