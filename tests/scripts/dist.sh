#!/usr/bin/env bash
# Packs the release binaries of this machine and the chart into dist/, with their checksums.
#
#   dist.sh BINARIES [URL]      BINARIES is their directory; URL is where the archives will be published
set -euo pipefail
# shellcheck source=tests/scripts/env.sh
. "$(dirname "$0")/env.sh"

binaries=$(cd "$1" && pwd) dist=$repo/dist
version=$("$binaries/hsm-operator" --version | cut -d ' ' -f 2)
architecture=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
chart=$repo/charts/hsm-secrets-operator
grep -qx "version: $version" "$chart/Chart.yaml" || die "the binaries are $version: set that version in $chart/Chart.yaml"

rm -rf "$dist"
"$scripts/package-plugin.sh" "$binaries/kubectl-hsm" "$dist" "${2:-}" >/dev/null
tar -czf "$dist/hsm-operator-$version-linux-$architecture.tar.gz" -C "$repo" LICENSE -C "$binaries" hsm-operator
helm package "$chart" --destination "$dist" >/dev/null
cd "$dist"
sha256sum -- *.tar.gz *.tgz | tee SHA256SUMS
