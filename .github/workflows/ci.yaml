name: CI

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
      - run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt && rustup default 1.95
      # The cluster test needs root.
      - run: sudo --preserve-env env "PATH=$PATH" "RUSTUP_HOME=$HOME/.rustup" "CARGO_HOME=$HOME/.cargo" .ci/run

  oldest-kubernetes:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      # The tests of token software need user namespaces.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: make test-oldest

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: sudo --preserve-env env "PATH=$PATH" "RUSTUP_HOME=$HOME/.rustup" "CARGO_HOME=$HOME/.cargo" make test-image

  dependencies:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
      - uses: EmbarkStudios/cargo-deny-action@v2

  binaries:
    strategy:
      matrix:
        include:
          # In the Dockerfile's builder, so that the runner's newer glibc does not become a requirement.
          - {runner: ubuntu-24.04, container: "rust:1.95-bookworm", platform: linux-amd64, target: dist}
          - {runner: ubuntu-24.04-arm, container: "rust:1.95-bookworm", platform: linux-arm64, target: dist}
          - {runner: macos-26, container: "", platform: darwin-arm64, target: plugin}
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    steps:
      - uses: actions/checkout@v6
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: |
          make "$TARGET" URL="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
          mv dist/hsm.yaml "dist/krew-$PLATFORM.yaml"
        env:
          TARGET: ${{ matrix.target }}
          PLATFORM: ${{ matrix.platform }}
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.platform }}
          path: dist/

  publish:
    if: github.ref_type == 'tag'
    needs: [test, oldest-kubernetes, image, dependencies, binaries]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v6
      - uses: actions/download-artifact@v8
        with:
          path: artifacts
      - uses: docker/setup-qemu-action@v4
      - uses: docker/setup-buildx-action@v4
      - name: Collect the archives
        run: |
          mkdir dist
          find artifacts -type f ! -name SHA256SUMS -exec cp {} dist/ \;
          test -e "dist/hsm-secrets-operator-${GITHUB_REF_NAME#v}.tgz"
          cd dist && sha256sum -- *.tar.gz *.tgz >SHA256SUMS
      - name: Push the image and the chart
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          make image IMAGE="ghcr.io/${GITHUB_REPOSITORY,,}:$GITHUB_REF_NAME" PLATFORMS=linux/amd64,linux/arm64
          helm push dist/*.tgz "oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
      - name: Publish the release
        run: gh release create "$GITHUB_REF_NAME" dist/* --generate-notes
