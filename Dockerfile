# The manager, the agents and discovery share this image. Build it with `make image`.
#
#   operator   (the default)  the binary, OpenSC, pcscd, libccid and SoftHSM
#   yubihsm                   adds YubiHSM's PKCS#11 module

# Runs on the builder's own architecture and cross-compiles: rustc under emulation takes hours.
FROM --platform=$BUILDPLATFORM docker.io/library/rust:1.95-bookworm AS build
ARG TARGETARCH
WORKDIR /src
RUN case "$TARGETARCH" in \
        amd64) echo x86_64 >/cpu ;; \
        arm64) echo aarch64 >/cpu ;; \
        *) echo "unsupported architecture: $TARGETARCH" >&2; exit 1 ;; \
    esac \
    && rustup target add "$(cat /cpu)-unknown-linux-gnu" \
    && if [ "$TARGETARCH" != "$(dpkg --print-architecture)" ]; then \
        apt-get update && apt-get install -y --no-install-recommends "crossbuild-essential-$TARGETARCH"; \
    fi
COPY . .
# The cache keeps the dependencies from build to build. Cargo goes by file times, so without the touch
# it would take older sources for unchanged, and hand back the binary of newer ones.
RUN --mount=type=cache,id=hsm-secrets-operator,target=/cache,sharing=locked \
    target="$(cat /cpu)-unknown-linux-gnu" \
    && find . -type f -exec touch {} + \
    && CARGO_HOME=/cache/home cargo build --release --locked --bin hsm-operator --target "$target" \
        --target-dir /cache/target --config "target.$target.linker='$(cat /cpu)-linux-gnu-gcc'" \
    && cp "/cache/target/$target/release/hsm-operator" /hsm-operator

# Everything but the binary.
FROM docker.io/library/debian:trixie-slim AS runtime
# pcscd depends on polkitd, which brings D-Bus and systemd. Agents run it with --disable-polkit,
# so an empty package stands in.
RUN mkdir -p -m 755 /tmp/no-polkitd/DEBIAN \
    && printf '%s\n' 'Package: no-polkitd' 'Version: 1' 'Architecture: all' 'Provides: polkitd' \
        'Maintainer: hsm-secrets-operator' 'Description: stands in for polkitd' >/tmp/no-polkitd/DEBIAN/control \
    && dpkg-deb --build /tmp/no-polkitd \
    && apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends /tmp/no-polkitd.deb \
        systemd-standalone-sysusers ca-certificates libccid opensc pcscd softhsm2 \
    && rm -rf /tmp/no-polkitd* /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb
# Manifests name OpenSC by either path, on either architecture.
RUN module="$(realpath /usr/lib/*-linux-gnu/opensc-pkcs11.so)" \
    && for path in /usr/lib /usr/lib/x86_64-linux-gnu /usr/lib/aarch64-linux-gnu; do \
        mkdir -p "$path" && { [ -e "$path/opensc-pkcs11.so" ] || ln -s "$module" "$path/"; } || exit 1; \
    done \
    && test -e /usr/lib/softhsm/libsofthsm2.so
# pcscd silently ignores a reader that libccid does not list, and libccid lists the current Pico HSM
# only from 1.8.0. It is a plain CCID device, so add it to the three parallel arrays, then check them.
RUN sed -i --follow-symlinks \
        -e '/<key>ifdVendorID</ { n; s|$|\n\t\t<string>0x2E8A</string>| }' \
        -e '/<key>ifdProductID</ { n; s|$|\n\t\t<string>0x10FD</string>| }' \
        -e '/<key>ifdFriendlyName</ { n; s|$|\n\t\t<string>Pico HSM</string>| }' \
        /usr/lib/pcsc/drivers/ifd-ccid.bundle/Contents/Info.plist \
    && awk -F '[<>]' '/<key>/ { key = $3; n = 0 } /<string>/ { id[key, n++] = tolower($3) } \
        END { for (i = 0; ("ifdVendorID", i) in id; i++) \
                  if (id["ifdVendorID", i] == "0x2e8a" && id["ifdProductID", i] == "0x10fd") exit 0; \
              print "libccid does not list 2e8a:10fd"; exit 1 }' \
        /usr/lib/pcsc/drivers/ifd-ccid.bundle/Contents/Info.plist
LABEL org.opencontainers.image.title="hsm-secrets-operator" org.opencontainers.image.licenses="Apache-2.0"
USER 65532:65532
ENTRYPOINT ["/hsm-operator"]

FROM runtime AS yubihsm-runtime
USER 0:0
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        yubihsm-pkcs11 libyubihsm-usb2 libyubihsm-http2 \
    && rm -rf /var/lib/apt/lists/* \
    && mkdir -p /usr/lib/pkcs11 \
    && ln -sf /usr/lib/*-linux-gnu/pkcs11/yubihsm_pkcs11.so /usr/lib/pkcs11/ \
    && test -e /usr/lib/pkcs11/yubihsm_pkcs11.so
USER 65532:65532

FROM yubihsm-runtime AS yubihsm
COPY --from=build /hsm-operator /hsm-operator
RUN ["/hsm-operator", "--version"]

FROM runtime AS operator
COPY --from=build /hsm-operator /hsm-operator
# A binary for another architecture or a newer libc fails here, and not in a cluster.
RUN ["/hsm-operator", "--version"]
