#!/usr/bin/env bash
# Packs a built kubectl-hsm for krew.
#
#   package-plugin.sh BINARY DIRECTORY [URL]     URL is where the archive will be published
set -euo pipefail

binary=$1 directory=$2 root=$(dirname "$0")/../..
version=$("$binary" --version | cut -d ' ' -f 2)
case $(uname -s) in
    Linux) system=linux ;;
    Darwin) system=darwin ;;
    *) system=windows ;;
esac
case $(uname -m) in
    x86_64) architecture=amd64 ;;
    *) architecture=arm64 ;;
esac

mkdir -p "$directory"
archive=kubectl-hsm-$version-$system-$architecture.tar.gz
tar -czf "$directory/$archive" -C "$(cd "$root" && pwd)" LICENSE -C "$(cd "$(dirname "$binary")" && pwd)" "$(basename "$binary")"
checksum=$(openssl dgst -sha256 -r "$directory/$archive" | cut -d ' ' -f 1)
sed -e 1d -e "s|VERSION|$version|; s|SYSTEM|$system|; s|ARCHITECTURE|$architecture|; s|CHECKSUM|$checksum|" \
    -e "s|LOCATION|${3:+${3%/}/}$archive|; s|BINARY|$(basename "$binary")|" \
    "$root/src/plugin/krew.yaml" >"$directory/hsm.yaml"
echo "$directory/$archive"
