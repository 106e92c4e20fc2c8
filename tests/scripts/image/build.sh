#!/usr/bin/env bash
# Runs `make image` as a user does: in a clean clone of HEAD, for both targets, pushing to a registry, which
# here is on loopback. Leaves the operator's image, as the registry serves it, in ARCHIVE.
#
#   build.sh ARCHIVE
set -euo pipefail
# shellcheck source=tests/scripts/env.sh
. "$(dirname "$0")/../env.sh"
((EUID == 0)) || die "building the image needs root, for buildah's mounts"
# shellcheck source=tests/scripts/image/store.sh
. "$scripts/image/store.sh"
archive=${1:?usage: build.sh ARCHIVE}
native=$(buildah info --format '{{.host.arch}}')

clone() {
    git -C "$repo" diff --quiet HEAD || say "The image is built from HEAD, without your uncommitted changes."
    git -c advice.detachedHead=false clone --quiet "$repo" "$work/clone"
    say "Building $(git -C "$work/clone" log -1 --format='%h, "%s"')"
}

# base STAGE STAND_IN
base() {
    local image
    image=$(base_of "$1")
    if buildah pull --quiet --policy always "$image" >/dev/null 2>"$work/log"; then
        say "Using $image from its registry"
    else
        say "Cannot pull $image, so a local copy or a stand-in serves: $(tail -n 1 "$work/log")"
        exists "$image" || "$2" "$image"
    fi
}

start_registry() {
    logged "Starting a registry" openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 \
        -subj /CN=registry -addext subjectAltName=IP:127.0.0.1 -keyout "$work/registry.key" -out "$work/registry.crt"
    cat >"$work/registry.yaml" <<YAML
version: 0.1
storage: {filesystem: {rootdirectory: "$work/registry"}}
http: {addr: "127.0.0.1:0", tls: {certificate: "$work/registry.crt", key: "$work/registry.key"}}
YAML
    OTEL_TRACES_EXPORTER=none setpriv --pdeathsig KILL docker-registry serve "$work/registry.yaml" \
        >"$work/registry.log" 2>&1 9>&- &
    wait_for 60 grep -q 'listening on' "$work/registry.log" || die "the registry did not start: $(<"$work/registry.log")"
    registry=$(sed -n 's/.*listening on \([0-9.:]*\).*/\1/p' "$work/registry.log")
    export SSL_CERT_FILE=$work/registry.crt
}

# build TARGET: leaves what the registry then serves as localhost/hsm-TARGET:built.
build() {
    local image=$registry/hsm-secrets-operator:$1 started=$SECONDS pulled
    # buildah keeps the Dockerfile's cache mount under TMPDIR.
    TMPDIR=$store/tmp make -C "$work/clone" --no-print-directory image IMAGE="$image" TARGET="$1" BUILDER=buildah \
        PLATFORMS="linux/$native" BUILD_FLAGS='--pull-never --layers'
    buildah manifest rm "$image" >/dev/null
    pulled=$(buildah pull --quiet --policy always "$image")
    buildah tag "$pulled" "localhost/hsm-$1:built"
    buildah rmi "$image" >/dev/null
    say "Built and pushed the $1 target in $((SECONDS - started)) s"
}

# The module loads its USB backend by name, so no package manager checks that one.
check_yubihsm_module() {
    local container libraries
    container=$(buildah from --pull-never localhost/hsm-yubihsm:built)
    libraries=$(buildah run "$container" -- sh -c 'ldd /usr/lib/pkcs11/yubihsm_pkcs11.so /usr/lib/*/libyubihsm_usb.so.2')
    buildah rm "$container" >/dev/null
    [[ $libraries != *'not found'* ]] || die "YubiHSM's module lacks a library: $libraries"
}

# Another architecture needs QEMU and its own base image. This much does not: that the compiler's stage runs
# natively for both, and is told which to compile for.
check_both_platforms() {
    local image=$registry/platforms:test architecture container
    cat >"$work/Dockerfile" <<DOCKERFILE
$(grep ' AS build$' "$work/clone/Dockerfile")
ARG TARGETARCH
RUN echo "\$TARGETARCH on \$(dpkg --print-architecture)" >/built
FROM scratch AS operator
COPY --from=build /built /built
DOCKERFILE
    logged "Trying both platforms" make -C "$work/clone" image IMAGE="$image" BUILDER=buildah \
        BUILD_FLAGS="--pull-never --file $work/Dockerfile"
    buildah manifest rm "$image" >/dev/null
    for architecture in amd64 arm64; do
        container=$(buildah from --quiet --pull-always --arch "$architecture" "$image")
        [[ $(<"$(buildah mount "$container")/built") == "$architecture on $native" ]] ||
            die "the $architecture image was not compiled for $architecture on $native"
        buildah rm "$container" >/dev/null
        buildah rmi "$image" >/dev/null
    done
}

clone
base runtime stand_in_for_debian
base build stand_in_for_rust
start_registry
check_both_platforms
build operator
build yubihsm
check_yubihsm_module
rm -f "$archive"
buildah push --quiet localhost/hsm-operator:built "docker-archive:$archive:localhost/hsm-operator:test"
